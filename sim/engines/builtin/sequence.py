"""What the scheduler knows of one request."""

from dataclasses import dataclass, field

from sim.engines.layout.policies import Policies
from sim.trace.request import PLAIN, Request
from sim.trace.tokens import Tokens, stable_hash


@dataclass(slots=True, eq=False)
class Sequence:
    request: Request
    keyed: Tokens
    """What its cache keys are made from."""
    final_length: int
    """Where it stops. A real scheduler cannot foresee this, so no decision may depend on it."""
    known: int
    """Prompt plus output so far."""
    computed: int = 0
    """Advanced when a row is scheduled, not when it is delivered."""
    in_flight: int = 0
    """Tokens scheduled whose output is not delivered yet."""
    placeholders: int = 0
    """Output tokens that async scheduling counts on."""
    drafts: int = 0
    sampled: bool = False
    """Its last row sampled, so it is not in the middle of a prefill."""
    tables: list[list[int]] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    """For each group, how many leading columns are null because they left the window."""
    marks: list[int] = field(default_factory=list)
    """For each group, how many leading columns were already considered for caching."""
    next_keys: int = 0
    """No block can get a key until this many tokens are computed."""
    next_drop: int = 0
    """No block can leave its window until this many tokens are computed."""
    junction: int = 0
    """The longest prefix that some group could have hit, if others could not."""
    rank: int = 0
    """Its place in admission order."""
    alarm: int = -1
    """The step at which it wakes from dozing, or last woke by itself."""
    furthest: int = 0
    """The most tokens that it had computed when it was preempted."""
    may_load: bool = True
    """False once a load has failed."""
    ended: bool = False

    @classmethod
    def of(cls, request: Request, max_model_len: int, policies: Policies) -> "Sequence":
        keyed = request.tokens if request.identity is PLAIN else _keyed(request, policies)
        return cls(request, keyed, min(request.full_length, max_model_len), request.prompt_length)


def _keyed(request: Request, policies: Policies) -> Tokens:
    adapter, salt, weights, media = request.identity
    fields = policies.cache_key(adapter, salt, weights)
    # Fields that equal a plain request's must give a plain request's keys.
    tint = 0 if fields == policies.cache_key(*PLAIN[:3]) else stable_hash(fields)
    spans = [(start, count, policies.media_key(item)) for start, count, item in media]
    return request.tokens.tinted(tint, spans)
