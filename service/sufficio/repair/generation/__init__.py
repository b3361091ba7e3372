"""SAGE's generator: a diffusion pipeline that learns the sub-labels, and a classifier tuned on what it makes."""
