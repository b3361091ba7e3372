"""Works out from the audit log what happened, how much it hurts, and what to do. See `docs/incidents.md`."""
