"""`kvsan explain` prints this reference, which is made from the code's definitions and docstrings.

So the docstring of a scenario's key, an event, a hook or a named fault is written for users.
"""

from sim.explain.entries import Entry
from sim.explain.topics import look_up, topics

__all__ = ["Entry", "look_up", "topics"]
