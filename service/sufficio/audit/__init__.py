"""The audit itself. Arrays go in and frozen dataclasses come out; nothing here does I/O."""
