"""Repairs a model that leans on a spurious feature, without group labels."""
