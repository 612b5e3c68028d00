"""The worker's side: from Steps to Ops."""

from sim.engines.worker.worker import Worker

__all__ = ["Worker"]
