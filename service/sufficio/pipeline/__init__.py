"""Joins inputs, the audit and a backend: locally in the Auditor, and for a server in the Engine."""
