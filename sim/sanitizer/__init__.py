"""The sanitizer: shadow memory and invariants. It sees events, and never the design under test."""

from sim.sanitizer.sanitizer import Sanitizer

__all__ = ["Sanitizer"]
