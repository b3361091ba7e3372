"""Real exporters' files, through `sufficio export`."""
