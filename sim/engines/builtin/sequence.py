"""What the scheduler knows of one request, and of one batch."""

from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct

from sim.engines.layout.policies import Policies
from sim.engines.step import Row
from sim.trace.request import PLAIN, Request
from sim.trace.tokens import Tokens, stable_hash


@dataclass(slots=True, eq=False)
class Sequence:
    request: Request
    keyed: Tokens
    """Its cache keys are made from these."""
    final_length: int
    """It stops here. A real scheduler cannot foresee this, so no decision may depend on it."""
    known: int
    """It counts the prompt and the output so far."""
    computed: int = 0
    """It advances when a row is scheduled, and not when the row's output arrives."""
    in_flight: int = 0
    """So many tokens are scheduled whose output has not arrived."""
    placeholders: int = 0
    """Async scheduling counts on so many more output tokens."""
    drafts: int = 0
    sampled: bool = False
    """Its last row sampled, so it is not in the middle of a prefill."""
    tables: list[list[int]] = field(default_factory=list)
    capacity: int = 0
    """A row may end at this position without a new block."""
    dropped: list[int] = field(default_factory=list)
    """For each group, so many leading columns are null because they left the window."""
    next_drop: int = 0
    """No block leaves its window until this many tokens are computed."""
    cached: list[int] = field(default_factory=list)
    """For each group, so many leading columns were already considered for caching."""
    next_keys: int = 0
    """No block gets a key until this many tokens are computed."""
    junction: int = 0
    """Some group could have hit a prefix this long, and others could not."""
    admission: int = 0
    """This is its place in the order of admissions."""
    furthest: int = 0
    """It had computed at most so many tokens when it was preempted."""
    shares_output: bool = False
    """Another request has some of its output tokens."""
    may_load: bool = True
    """It is false once a load has failed."""
    ended: bool = False

    @classmethod
    def of(cls, request: Request, max_model_len: int, policies: Policies) -> "Sequence":
        keyed = request.tokens if request.identity is PLAIN else _keyed(request, policies)
        return cls(request, keyed, min(request.full_length, max_model_len), request.prompt_length)


by_admission = attrgetter("admission")


class Batch(Struct):
    """These are the rows of one step, on their way through the model."""

    step: int
    tokens: int = 0
    rows: dict[Sequence, Row] = {}
    stale: set[Sequence] = set()
    """These requests were preempted while their row was in flight."""
    starved: bool = False
    """A running request waits for blocks that a transfer holds, so nobody else may take them."""


def _keyed(request: Request, policies: Policies) -> Tokens:
    adapter, salt, weights, media = request.identity
    fields = policies.cache_key(adapter, salt, weights)
    # Fields that equal a plain request's must give a plain request's keys.
    tint = 0 if fields == policies.cache_key(*PLAIN[:3]) else stable_hash(fields)
    spans = [(start, count, policies.media_key(item)) for start, count, item in media]
    return request.tokens.tinted(tint, spans)
