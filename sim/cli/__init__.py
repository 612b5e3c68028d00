"""This package is the command line. `kvsan` and `python -m sim` are the same program."""

import gc
import os
import signal
import sys
from typing import NoReturn

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run a command and exit. With no `arguments`, read `sys.argv` and handle the signals too."""
    guarded = arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if guarded:
        # An import may wrap a KeyboardInterrupt, or swallow it. Nothing is written yet, so leave.
        signal.signal(signal.SIGINT, _leave)
    if arguments is None:
        gc.disable()  # Imports make many objects, and hardly any garbage.
    from sim.cli import program

    if arguments is None and sys.argv[1:]:
        program.cli.commands.get(sys.argv[1])  # This imports the command, under the same guards.
    try:
        if arguments is None:
            gc.freeze()
            gc.enable()
        if guarded:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        hangup = getattr(signal, "SIGHUP", None)
        if arguments is None and hangup and signal.getsignal(hangup) is signal.SIG_DFL:
            signal.signal(hangup, signal.default_int_handler)  # So that drafts are removed.
        program.main(arguments)
    except KeyboardInterrupt:  # A second one, or one just outside the program's own handling.
        _leave()
    finally:
        # Triton's bindings would list all their frozen objects as leaks.
        if arguments is None and "triton" not in sys.modules:
            gc.freeze()  # Or Python would take a run's shadow apart, object by object, as it exits.


def _leave(*_: object) -> NoReturn:
    try:
        os.write(2, b"interrupted\n")
    finally:
        os._exit(128 + signal.SIGINT)
