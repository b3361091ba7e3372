"""`sufficio console`: web pages over the audit log, for the person on call. See `docs/console.md`."""
