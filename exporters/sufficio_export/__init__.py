"""Turns a model into a bundle. Internal: use `sufficio.export` or `sufficio export`."""
