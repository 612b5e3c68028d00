"""These records hold the result of a run. `Result.to_json` gives what `--json` prints."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from sim.findings import Finding
from sim.status import Exit, Status, Unchecked

FORMAT_VERSION = 1


class Verdict(StrEnum):
    """A verdict says whether the kernels of a cross-check bore the sanitizer out."""

    CONFIRMED = "confirmed"
    LATENT = "latent"
    """The fault is there, but it changed no output in this run."""
    CLEAN = "clean"
    NOT_APPLICABLE = "not-applicable"
    DISAGREE = "disagree"


@dataclass(frozen=True, kw_only=True)
class GroupLayout:
    """This is a KV cache group, with the sizes and the format that the run gave it."""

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
    """This is the size of one layer's page."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """These counts end with the run or its first faulty step.

    After a finding, those of slots and drafts cover only the rows that were judged. They can lag
    behind `tokens_scheduled`, since decode rows are judged many at a time.
    """

    steps: int = 0
    """Only steps that scheduled something count."""
    requests_finished: int = 0
    tokens_scheduled: int = 0
    """Drafts count too."""
    preemptions: int = 0
    pages_zeroed: int = 0
    requests_total: int = 0
    requests_aborted: int = 0
    requests_too_long: int = 0
    """They were skipped, as they do not fit `max_model_len`."""
    requests_empty: int = 0
    """These rows of a trace were skipped."""
    requests_cut_short: int = 0
    """They finished because their output met `max_model_len`."""
    prompt_tokens: int = 0
    """Like the prefix hits, they are counted at each request's first admission."""
    prefix_hit_tokens: int = 0
    prefix_hit_rate: float = 0.0
    drafts_proposed: int = 0
    """Only drafts that were scheduled count."""
    drafts_rejected: int = 0
    pool_blocks: int = 0
    """These are the usable blocks."""
    peak_blocks_used: int = 0
    """Like the mean, it counts the blocks that are held during a step."""
    mean_blocks_used: float = 0.0
    slots_written: int = 0
    slots_read: int = 0
    """Rows needed so many slots, over all groups."""
    findings_omitted: int = 0
    """They came after the 1,000 that are kept."""
    bytes_zeroed: int = 0
    """A page's bytes are those of the group with the most layers."""
    ring_slots: int = 0
    """Each request holds so many."""
    calibrations: int = 0
    """So many times, a layer set its scales."""
    tokens_loaded: int = 0
    """A load was begun for so many."""


@dataclass(frozen=True, kw_only=True)
class ScaleError:
    """This says how far quantised keys and values move a layer's attention output.

    Each error is a share of the exact output's RMS, or None if the output is not finite.
    """

    group: int
    layer: int
    as_run: float | None
    uncalibrated: float | None
    """This is the error with scales of 1.0."""
    calibrated: float | None


@dataclass(frozen=True, kw_only=True)
class CrossCheck:
    """This is the outcome of replaying a run on real kernels."""

    device: str
    """It is cuda or interpreter."""
    verdict: str
    """It is one of the values of `Verdict`."""
    launches: int
    reads: int
    """So many reads were compared with dense attention."""
    whole_run: bool
    """It is false if only slices of the run were replayed."""
    message: str
    scale_errors: tuple[ScaleError, ...] = ()
    kernels: str = "kvsan"
    """It says whose write and attention kernels ran: kvsan, or vllm and its version."""
    unsupported: tuple[str, ...] = ()
    """vLLM's kernels could not run these cases, so kvsan's ran in their place."""
    confirmed_on: str | None = None
    """If the fault is confirmed, these kernels showed it: kvsan, or vllm and its version."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """This is one key of a step for which the two engines have different values."""

    key: str
    """It is a dotted path into a recorded step, such as tables.r0 or scheduled.r1.tokens."""
    builtin: Any
    vllm: Any


@dataclass(frozen=True, kw_only=True)
class Diff:
    """This compares the built-in engine's steps with those of the installed vLLM."""

    vllm: str
    """This is vLLM's version."""
    same_steps: int
    step: int | None = None
    """This is the first step at which the engines differ, if there is one."""
    differences: tuple[Difference, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    """This is what a run or an audit found, and what it did not look at."""

    scenario: str
    status: Status
    expected: str
    """It is clean, refused, or a kind of finding."""
    also_expected: tuple[str, ...] = ()
    """These are the kinds of finding that may come with the expected one."""
    engine: str
    """It is builtin, recording, or vllm and its version."""
    vllm_path: str | None = None
    """This is the folder of the vLLM that was driven or compared with."""
    refusal: str | None = None
    groups: tuple[GroupLayout, ...] = ()
    findings: tuple[Finding, ...] = ()
    stats: Stats = Stats()
    paths: Mapping[str, int] = field(default_factory=dict)
    """It counts how often the run reached each dangerous path that its configuration has."""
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
    def engine_version(self) -> str:
        """This is the version of the real engine that made the run, and empty if none did."""
        return self.engine.partition(" ")[2]

    @property
    def kinds(self) -> list[str]:
        """These are the kinds of the findings, each named once."""
        return list(dict.fromkeys(str(finding.kind) for finding in self.findings))

    @property
    def outcomes(self) -> list[str]:
        """These are the kinds of finding, or the status if there is no finding."""
        return self.kinds or [str(self.status)]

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
        if self.cross_check and self.cross_check.verdict == Verdict.DISAGREE:
            return Exit.DISAGREE
        if self.engines_differ or not (self.as_expected or self.status == Status.UNCHECKED):
            return Exit.FAULT
        return Exit.UNCHECKED if self.unchecked else Exit.OK

    def to_json(self) -> dict[str, Any]:
        """Return the result as JSON holds it, with lists for tuples and strings for enums."""
        plain = json.loads(json.dumps(asdict(self)))
        return {"version": FORMAT_VERSION, **plain, "as_expected": self.as_expected}
