"""MID and SAGE: what they gain, what they cost, and the tiny generator."""
