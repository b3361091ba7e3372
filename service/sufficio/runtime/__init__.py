"""Runs models: the Backend protocol, its implementations, and the batcher."""
