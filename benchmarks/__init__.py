"""Benchmarks behind the figures in `docs/`, by what they measure. Run each as `python -m benchmarks.GROUP.NAME`."""
