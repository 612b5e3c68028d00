"""The command line. `kvsan` and `python -m sim` are the same program."""

from sim.cli.program import main

__all__ = ["main"]
