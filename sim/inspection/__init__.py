"""An inspection: Steps from anywhere go through the worker, and its Ops to the judges."""

from sim.inspection.inspection import Inspection, Progress
from sim.inspection.pools import PoolView, Watcher

__all__ = ["Inspection", "PoolView", "Progress", "Watcher"]
