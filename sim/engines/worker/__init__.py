"""kvsan's own worker, which turns Steps into events for an engine that brings none."""

from sim.engines.worker.server import Server
from sim.engines.worker.worker import Worker

__all__ = ["Server", "Worker"]
