"""Reads inputs: turns image bytes into a model's input, and data sets on disk into rows."""
