"""Watches live traffic for drift, and holds the Prometheus metrics."""
