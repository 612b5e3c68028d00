"""Tell of an exception that lies between kvsan and an engine, and is the fault of neither."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from sim.engines.real.releases import COPY_PREFIX
from sim.errors import CannotDrive, EngineCrash, InputError, Refusal

OUR_OWN = (InputError, Refusal, EngineCrash, MemoryError)


@contextmanager
def setting_up(what: str, advice: str = "use a tested release, or a newer kvsan") -> Iterator[None]:
    """It also keeps standard output free for the report."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except OUR_OWN:
        raise
    except Exception as error:
        raise CannotDrive(f"{what}: {described(error)}", advice) from None


def described(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause, place = " ".join(str(error).split()) or frame.line, f"{frame.filename}:{frame.lineno}"
    if isinstance(error, SyntaxError):
        cause, place = error.msg, f"{error.filename}:{error.lineno}"
    # The copy of a checkout is gone by the time that the user reads this.
    return re.sub(rf"[^\s(]*/{COPY_PREFIX}\w+/", "", f"{type(error).__name__}: {cause} ({place})")
