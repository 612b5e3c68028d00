"""An inspection: Steps from anywhere go through the worker, and its Ops to the judges."""

from sim.search.inspection.inspection import Inspection, Progress
from sim.search.inspection.pools import PoolView, Watcher

__all__ = ["Inspection", "PoolView", "Progress", "Watcher"]
