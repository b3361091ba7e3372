"""Prometheus metrics. Only `source` has values that come from requests, and their number is bounded."""
