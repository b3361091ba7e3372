"""The drift signals and the report: delays, false alarms, and a planted logo."""
