"""The Open Inference Protocol's messages and tensors, for the front end and for the remote backend."""
