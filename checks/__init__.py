"""Checks that are too slow for CI, or need root. Each has a `make` target."""
