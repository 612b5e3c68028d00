"""The result of a run. `Result.to_json` is the format that `--json` prints."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sim.findings import Finding
from sim.status import Exit, Status, Unchecked

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class GroupLayout:
    """A group as the run resolved it."""

    kind: str
    block_size: int
    dtype: str
    layers: int
    kernel_block_size: int
    window: int | None = None
    chunk: int | None = None
    mla: bool = False
    indexer_dtype: str | None = None
    page_bytes: int | None = None
    """Of one layer."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Counts up to the end of the run, or its first faulty step. docs/results.md defines each."""

    steps: int = 0
    requests_finished: int = 0
    tokens_scheduled: int = 0
    preemptions: int = 0
    pages_zeroed: int = 0
    requests_total: int = 0
    requests_aborted: int = 0
    requests_too_long: int = 0
    requests_empty: int = 0
    requests_cut_short: int = 0
    prompt_tokens: int = 0
    prefix_hit_tokens: int = 0
    prefix_hit_rate: float = 0.0
    drafts_proposed: int = 0
    drafts_rejected: int = 0
    pool_blocks: int = 0
    peak_blocks_used: int = 0
    mean_blocks_used: float = 0.0
    slots_written: int = 0
    slots_read: int = 0
    findings_omitted: int = 0
    bytes_zeroed: int = 0
    ring_slots: int = 0
    calibrations: int = 0
    tokens_loaded: int = 0


@dataclass(frozen=True, kw_only=True)
class ScaleError:
    """A layer's attention output against that of unrounded keys and values, as a share of its RMS.

    None stands for an output that is not finite.
    """

    group: int
    layer: int
    as_run: float | None
    uncalibrated: float | None
    """With scales of 1.0."""
    calibrated: float | None


@dataclass(frozen=True, kw_only=True)
class CrossCheck:
    """What real kernels made of the same Ops."""

    device: str
    """cuda or interpreter"""
    verdict: str
    """confirmed, latent, clean, not-applicable or disagree"""
    launches: int
    reads: int
    """How many reads were compared with dense attention."""
    whole_run: bool
    """False if only slices of the run were replayed."""
    message: str
    scale_errors: tuple[ScaleError, ...] = ()
    kernels: str = "kvsan"
    """Whose write and attention ran: kvsan, or vllm and its version."""
    unsupported: tuple[str, ...] = ()
    """What vLLM's kernels could not run. kvsan's stood in there."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    key: str
    """Dotted, as in a recorded step: zero, tables.r0, scheduled.r1.tokens"""
    builtin: Any
    vllm: Any


@dataclass(frozen=True, kw_only=True)
class Diff:
    """The built-in engine beside the installed vLLM."""

    vllm: str
    """Its version."""
    same_steps: int
    step: int | None = None
    """The first at which they differ, if there is one."""
    differences: tuple[Difference, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    scenario: str
    status: Status
    expected: str
    """clean, refused, or a kind of finding"""
    also_expected: tuple[str, ...] = ()
    """These are the kinds of finding that may come with the expected one."""
    engine: str
    """builtin, vllm and its version, or recording"""
    vllm_path: str | None = None
    """Where the vLLM that was driven or compared with lies."""
    refusal: str | None = None
    groups: tuple[GroupLayout, ...] = ()
    findings: tuple[Finding, ...] = ()
    stats: Stats = Stats()
    paths: Mapping[str, int] = field(default_factory=dict)
    """How often the run reached each dangerous path that its configuration has."""
    not_checked: tuple[str, ...] = ()
    """It names all that the run cannot vouch for, whether or not that was asked for."""
    unchecked: tuple[Unchecked, ...] = ()
    """It holds the part of `not_checked` that was asked for. `with_unchecked` adds to it."""
    stopped_at: int | None = None
    """It is the faulty step at which the run ended, if requests were left."""
    cross_check: CrossCheck | None = None
    diff: Diff | None = None

    def with_unchecked(self, *entries: Unchecked) -> "Result":
        """Return this result with more that was not looked at, so that it is no longer clean."""
        if not entries:
            return self
        return replace(
            self,
            status=Status.UNCHECKED if self.status == Status.CLEAN else self.status,
            not_checked=tuple(dict.fromkeys((*self.not_checked, *(one.what for one in entries)))),
            unchecked=tuple(dict.fromkeys((*self.unchecked, *entries))),
        )

    @property
    def out_of_scope(self) -> list[str]:
        """These are the entries of `not_checked` that nobody asked for."""
        asked = {entry.what for entry in self.unchecked}
        return [entry for entry in self.not_checked if entry not in asked]

    @property
    def outcomes(self) -> list[str]:
        """These are the kinds of finding, or the status if there is no finding."""
        return list(dict.fromkeys(finding.kind for finding in self.findings)) or [str(self.status)]

    @property
    def outcome(self) -> str:
        return ", ".join(self.outcomes)

    @property
    def as_expected(self) -> bool:
        others = set(self.outcomes) - {self.expected, *self.also_expected}
        return self.expected in self.outcomes and not (others or self.engines_differ)

    @property
    def engines_differ(self) -> bool:
        return self.diff is not None and self.diff.step is not None

    @property
    def exit_status(self) -> Exit:
        if self.cross_check and self.cross_check.verdict == "disagree":
            return Exit.DISAGREE
        if self.engines_differ or not (self.as_expected or self.status == Status.UNCHECKED):
            return Exit.FAULT
        return Exit.UNCHECKED if self.unchecked else Exit.OK

    def to_json(self) -> dict[str, Any]:
        plain = asdict(self, dict_factory=_with_lists) | {"status": str(self.status)}
        return {"version": FORMAT_VERSION, **plain, "as_expected": self.as_expected}


def _with_lists(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in pairs}
