"""Runs models: the Backend protocol, its implementation on ONNX Runtime, and the batcher."""
