"""Messages and stubs generated from `proto/sufficio/v1/audit.proto` by `make stubs`."""
