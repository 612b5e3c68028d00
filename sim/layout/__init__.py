"""Start-up: the design decides every format and size, or refuses."""

from sim.layout.startup import Layout, resolve

__all__ = ["Layout", "resolve"]
