"""Serves many callers at once: bounded queues, batching, the loaded models, and recording what was audited."""
