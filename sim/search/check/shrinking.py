"""Make the run behind a finding small enough to read."""

from sim.config.load import parse
from sim.errors import CannotCheck
from sim.result import Result
from sim.search.causes import cause_of
from sim.search.check.stress import ON_A_GPU
from sim.search.runner import Options, observed_run
from sim.search.space import Document, Space
from sim.search.trial import Symptom

SHRINK_RUNS = 24


def shrunk(document: Document, engine: str) -> tuple[Document, Result]:
    """Shrink the requests and the pool. The rest is the user's deployment, and stays."""
    from sim.search.shrinker import Shrinker  # Hypothesis is slow to import.

    result = observed_run(parse(document), None, Options(engine))
    if not result.findings:
        raise CannotCheck("a finding that did not show again on a new worker", ON_A_GPU)
    kept = [f"config.{key}" for key in document["config"] if key != "num_blocks"]
    space = Space(dict.fromkeys((*kept, "kernel", "worker", "transfer")), engine)
    first = result.findings[0]
    cause = cause_of(parse(document), Symptom(first.kind, first.source or ""), engine)
    smaller = Shrinker(document, cause, space, max_runs=SHRINK_RUNS).shrink()
    return smaller, observed_run(parse(smaller), None, Options(engine))
