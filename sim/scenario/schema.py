"""Every key of a scenario file, with its rule and default. docs/scenarios.md explains them."""

from dataclasses import dataclass, field
from typing import Any

from sim.core import findings, groups
from sim.core.formats import FORMATS
from sim.design import block_sizing, ring_sizing, zeroing
from sim.design.backends import BACKENDS
from sim.scenario.rules import BadValue, array, boolean, choice, integer, key, number, table, text

FORMAT_VERSION = 1

MAX_BLOCKS = 1 << 23
MAX_TOKENS = 1 << 24
MAX_GROUPS = 128
MAX_DRAFTS = 256
MAX_STEP = 10**12
MAX_REQUESTS = 10**9
MAX_TOKEN_ID = (1 << 63) - 1

KEYS_OF_ONE_KIND = {
    "window": "sliding",
    "chunk": "chunked_local",
    "compress_ratio": "ring",
    "mode": "mamba",
    "speculative_blocks": "mamba",
}

_size = integer(1, MAX_TOKENS)
_size_or_zero = integer(0, MAX_TOKENS)
_step = integer(0, MAX_STEP)
_token_id = integer(0, MAX_TOKEN_ID)
_share = number(0, 1)


@dataclass(frozen=True, kw_only=True)
class GroupSpec:
    kind: str = key(choice(groups.KINDS))
    block_size: int | None = key(_size, None)
    dtype: str = key(choice(FORMATS), "bf16")
    window: int | None = key(_size, None)
    chunk: int | None = key(_size, None)
    compress_ratio: int | None = key(integer(1, 1024), None)
    mode: str | None = key(choice(("none", "align")), None)
    speculative_blocks: int | None = key(integer(0, MAX_DRAFTS), None)
    layers: int = key(integer(1, 4096), 1)

    def __post_init__(self) -> None:
        for name, kind in KEYS_OF_ONE_KIND.items():
            given = getattr(self, name) is not None
            if given and self.kind != kind:
                raise BadValue(f"only a {kind} group has this key, and this is {self.kind}", name)
            if not given and self.kind == kind and name in ("window", "chunk"):
                raise BadValue(f"a {kind} group needs this key", name)


@dataclass(frozen=True, kw_only=True)
class Speculative:
    k: int = key(integer(0, MAX_DRAFTS))
    method: str = key(choice(("ngram", "eagle")), "ngram")
    lookahead_hashes: bool = key(boolean, True)
    propose: tuple[int, ...] | None = key(array(integer(0, MAX_DRAFTS), least=1), None)
    accept: tuple[int, ...] | None = key(array(integer(0, MAX_DRAFTS), least=1), None)


def _retention(value: Any) -> Any:
    # TOML has no null, so it spells dense retention out.
    return None if value in (None, "dense") else _size_or_zero(value)


@dataclass(frozen=True, kw_only=True)
class Config:
    groups: tuple[GroupSpec, ...] = key(array(table(GroupSpec), least=1, most=MAX_GROUPS))
    num_blocks: int = key(integer(1, MAX_BLOCKS))
    max_num_batched_tokens: int = key(_size, 8192)
    max_num_seqs: int = key(_size, 256)
    max_model_len: int = key(integer(2, MAX_TOKENS), 131072)
    prefix_caching: bool = key(boolean, False)
    retention_interval: int | None = key(_retention, 0)
    chunked_prefill: bool = key(boolean, True)
    long_prefill_token_threshold: int = key(_size_or_zero, 0)
    reserve_full_isl: bool = key(boolean, True)
    watermark: float = key(_share, 0.0)
    policy: str = key(choice(("fcfs", "priority")), "fcfs")
    async_scheduling: bool = key(boolean, False)
    defer_block_free: bool = key(boolean, False)
    speculative: Speculative | None = key(table(Speculative), None)

    @property
    def max_drafts(self) -> int:
        return self.speculative.k if self.speculative else 0

    @property
    def lookahead_slots(self) -> int:
        return self.speculative.k if self.speculative and self.speculative.method == "eagle" else 0

    @property
    def hash_lookahead(self) -> int:
        """Tokens after a block that its cache key covers."""
        wanted = self.speculative is not None and self.speculative.lookahead_hashes
        return int(wanted and self.prefix_caching and self.lookahead_slots > 0)

    @property
    def eagle_block_drop(self) -> bool:
        """Without that lookahead, EAGLE must recompute the last block of a hit."""
        return self.lookahead_slots > 0 and not self.hash_lookahead


@dataclass(frozen=True, kw_only=True)
class Design:
    zeroing: str = key(choice(zeroing.POLICIES), "mixed-precision")
    ring_sizing: str = key(choice(ring_sizing.POLICIES), "widen-capped")
    block_sizing: str = key(choice(block_sizing.POLICIES), "negotiate")


@dataclass(frozen=True, kw_only=True)
class Kernel:
    loads: str = key(choice(("page", "exact")), "page")
    backend: str | None = key(choice(BACKENDS), None)
    block_sizes: tuple[int, ...] | None = key(array(_size, least=1), None)


def _run(value: Any) -> Any:
    if not isinstance(value, list) or len(value) != 2:
        raise BadValue("expected a run [first token, count], as in prompt = [[100, 30]]")
    return _token_id(value[0]), _size_or_zero(value[1])


def _token_or_run(value: Any) -> Any:
    return _run(value) if isinstance(value, list) else (_token_id(value), 1)


@dataclass(frozen=True, kw_only=True)
class RequestSpec:
    prompt: tuple[tuple[int, int], ...] = key(array(_run))
    max_tokens: int = key(_size)
    id: str | None = key(text, None)
    arrival: int = key(_step, 0)
    out_base: int | None = key(_token_id, None)
    output: tuple[tuple[int, int], ...] = key(array(_token_or_run), ())
    stop_after: int | None = key(_size, None)
    priority: int = key(integer(-(1 << 63), 1 << 63), 0)
    abort_step: int | None = key(_step, None)

    def __post_init__(self) -> None:
        if not self.prompt_length:
            raise BadValue("a prompt needs at least one token", "prompt")
        if self.output and self.out_base is not None:
            raise BadValue("cannot be combined with out_base; keep one of them", "output")
        if self.abort_step is not None and self.abort_step < self.arrival:
            raise BadValue(f"lies before the arrival at step {self.arrival}", "abort_step")

    @property
    def prompt_length(self) -> int:
        return sum(count for _, count in self.prompt)


@dataclass(frozen=True, kw_only=True)
class Lengths:
    """Uniform from `min` to `max`; with a `median`, log-normal and cut to those bounds."""

    min: int = key(_size, 1)
    max: int = key(_size, MAX_TOKENS)
    median: int | None = key(_size, None)
    sigma: float = key(number(0, 5), 0.8)

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise BadValue(f"is above max ({self.max})", "min")


def _lengths(value: Any) -> Any:
    if not isinstance(value, dict):
        return Lengths(min=_size(value), max=_size(value))
    lengths = table(Lengths)(value)
    if lengths.median is None and ("max" not in value or "sigma" in value):
        raise BadValue("give min and max (uniform), or median and sigma (log-normal)")
    return lengths


@dataclass(frozen=True, kw_only=True)
class Synthetic:
    count: int = key(integer(1, MAX_REQUESTS), 100)
    rate: float = key(number(1e-6, 10**9), 10.0)
    prompt: Lengths = key(_lengths, Lengths(median=256, max=4096))
    output: Lengths = key(_lengths, Lengths(median=64, max=1024))
    prefixes: int = key(integer(0, 10**6), 0)
    prefix_length: Lengths = key(_lengths, Lengths(min=128, max=128))
    prefix_share: float = key(_share, 1.0)
    abort_share: float = key(_share, 0.0)


@dataclass(frozen=True, kw_only=True)
class Workload:
    trace: str | None = key(text, None)
    synthetic: Synthetic | None = key(table(Synthetic), None)
    limit: int | None = key(integer(1, MAX_REQUESTS), None)
    step_ms: float | None = key(number(0.001, 10**6), None)
    acceptance: float = key(_share, 0.7)


@dataclass(frozen=True, kw_only=True)
class Expect:
    finding: str | None = key(choice(findings.KINDS), None)
    refused: bool = key(boolean, False)

    def __post_init__(self) -> None:
        if self.finding and self.refused:
            raise BadValue("a run has a finding or is refused, never both")

    @property
    def outcome(self) -> str:
        return self.finding or ("refused" if self.refused else "clean")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A validated scenario. Make one with `sim.load`; only `name` and `description` are public."""

    config: Config = key(table(Config))
    name: str = key(text, "")
    description: str = key(text, "")
    seed: int = key(integer(0, (1 << 64) - 1), 0)
    design: Design = key(table(Design), Design())
    kernel: Kernel = key(table(Kernel), Kernel())
    requests: tuple[RequestSpec, ...] = key(array(table(RequestSpec)), ())
    workload: Workload = key(table(Workload), Workload())
    expect: Expect = key(table(Expect), Expect())
    path: str | None = field(default=None, compare=False)
    recorded: bool = False
    """Its file is a recording."""

    def __post_init__(self) -> None:
        sources = {
            "requests": self.requests,
            "workload.trace": self.workload.trace,
            "workload.synthetic": self.workload.synthetic,
        }
        given = [name for name, source in sources.items() if source]
        if len(given) > 1:
            raise BadValue(f"cannot be combined with {given[0]}; keep one of them", given[1])
        seen: set[str] = set()
        for index, name in enumerate(self.request_ids):
            if name in seen:
                raise BadValue(f"{name!r} names two requests", "requests", index, "id")
            seen.add(name)

    @property
    def request_ids(self) -> list[str]:
        return [spec.id or f"r{index}" for index, spec in enumerate(self.requests)]
