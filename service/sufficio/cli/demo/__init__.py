"""`sufficio demo`."""

from sufficio.cli.demo.command import demo

__all__ = ["demo"]
