"""The monitor's report: one HTML page that shows what changed in a window of traffic, and where."""
