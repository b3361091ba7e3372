"""Edits an ONNX graph into the form that a bundle holds. Needs no torch."""
