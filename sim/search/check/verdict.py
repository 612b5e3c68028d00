"""This is what `check` answers."""

from dataclasses import asdict, dataclass, field
from typing import Any

from sim.caches.groups import Kind, ceil_div, round_up
from sim.engines.planning.plan import Answer, Plan, PlannedGroup
from sim.engines.planning.source import Model
from sim.engines.sglang.planning.plan import SglangPlan
from sim.result import GroupLayout, Result
from sim.search.check.stress import Stress
from sim.search.check.vllm.translate import backend_name
from sim.search.runner import SGLANG, VLLM
from sim.search.space import Document
from sim.status import Status

_PLAN_KEYS = (
    *("architecture", "version", "device", "dtype", "scale_source", "num_blocks", "pool_source"),
    *("block_bytes", "token_capacity", "concurrency", "weight_bytes", "config"),
)
_GROUP_KEYS = (
    *("kv_heads", "head_size", "state_bytes", "compress_ratio", "draft_layers"),
    *("caches", "bytes_per_block"),
)


@dataclass(frozen=True, kw_only=True)
class Remedy:
    """A remedy is one change: another version, a flag to drop, or words to add."""

    vllm_version: str | None = None
    sglang_version: str | None = None
    drop: str | None = None
    add: tuple[str, ...] = ()
    block_size: int | None = None
    """If vLLM enlarges the --block-size that is added, this is the size that it then uses."""
    leaves: str | None = None
    """This kind of fault remains, which only a prompt of one token meets."""

    @property
    def version(self) -> str | None:
        return self.vllm_version or self.sglang_version


@dataclass(frozen=True)
class CheckResult:
    result: Result
    answer: Answer
    models: list[Model]
    scenario: Document | None = None
    """It replays `result` on `engine`. There is none for what the start-up alone shows."""
    engine: str = VLLM
    stress: Stress = field(default_factory=Stress)
    remedies: tuple[Remedy, ...] | None = None
    """There are none if none was looked for."""
    notes: tuple[str, ...] = ()

    @property
    def plan(self) -> Plan | None:
        return self.answer.plan

    @property
    def title(self) -> str:
        return "SGLang" if self.engine == SGLANG else "vLLM"

    @property
    def is_faulty(self) -> bool:
        return self.result.status in (Status.FINDINGS, Status.REFUSED)

    @property
    def groups(self) -> list[GroupLayout]:
        """These are the real model's, and not those of the stand-in that `result` has."""
        return [*map(_layout, self.plan.groups)] if self.plan else []

    def to_json(self) -> dict[str, Any]:
        plan = self.plan
        groups = [
            asdict(layout)
            | {name: getattr(group, name) for name in _GROUP_KEYS}
            | {"backend": backend_name(group.backend or "")}
            for layout, group in zip(self.groups, plan.groups if plan else (), strict=True)
        ]
        return self.result.to_json() | {
            "groups": groups,
            "plan": plan and _plan_as_json(plan),
            "runs": self.stress.runs,
            "exercised": list(self.stress.exercised),
            "remedies": [asdict(remedy) for remedy in self.remedies or ()],
            "notes": self.notes,
            "caveats": [*map(str, self.result.unchecked)],
            "refusal_source": self.answer.source,
        }


def block_size_of(plan: Plan) -> int:
    """Return the largest block size of a group that stores tokens and not a state."""
    return max((group.block_size for group in plan.groups if group.kind != Kind.MAMBA), default=0)


def _layout(group: PlannedGroup) -> GroupLayout:
    same = "kind", "block_size", "dtype", "layers", "kernel_block_size", "window", "chunk", "mla"
    return GroupLayout(
        **{name: getattr(group, name) for name in same},
        indexer_dtype=group.indexer_dtype,
        page_bytes=group.bytes_per_block // group.layers,
    )


def _plan_as_json(plan: Plan) -> dict[str, Any]:
    keys = *_PLAN_KEYS, *("window_tokens", "states") * isinstance(plan, SglangPlan)
    return {name: getattr(plan, name) for name in keys} | {
        "backends": [*map(backend_name, plan.backends)],
        "state_block_size": _state_block_size(plan),
        "blocks_per_request": round(plan.num_blocks / plan.concurrency) if plan.concurrency else 0,
        "footprint": asdict(plan.footprint),
        "token_capacity_range": plan.capacity_range,
        "kv_memory_bytes_range": plan.memory_range,
    }


def _state_block_size(plan: Plan) -> int | None:
    """Return the smallest multiple of 16 tokens whose attention page holds one state."""
    state = max((group.state_bytes or 0 for group in plan.groups), default=0)
    token = max((group.token_bytes for group in plan.groups if group.kind == Kind.FULL), default=0)
    return round_up(ceil_div(state, token), 16) if state and token else None
