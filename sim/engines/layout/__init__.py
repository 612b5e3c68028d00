"""At start-up the design decides every format and size, or refuses."""

from sim.engines.layout.startup import Layout, resolve

__all__ = ["Layout", "resolve"]
