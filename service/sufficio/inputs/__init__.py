"""Bytes to model input, and data sets on disk to rows."""
