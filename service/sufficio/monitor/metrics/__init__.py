"""Prometheus metrics. No label's value comes from a request, so the number of series is bounded."""
