"""Offline work on audits: reports and exports."""
