"""A search space says which keys of a scenario are pinned. All the others vary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sim.caches.groups import Kind
from sim.config.document import read_document
from sim.config.load import interpret, load
from sim.config.overrides import assign
from sim.config.rules import BadValue
from sim.config.schema import Scenario
from sim.config.write import as_document
from sim.errors import InputError
from sim.search.designs import require_followed

Document = dict[str, Any]
"""This is a scenario's keys, or one table of them, as a file has them."""

_OF_THE_MODEL = ("model_dtype", "calculate_kv_scales", "checkpoint_kv_dtype", "sparse_8bit")
_NOT_FOR_A_SEARCH = ("requests", "workload", "expect", "fix", "variants", "version")
_STAND_INS = {"num_blocks": 2, "speculative": {"k": 2, "method": "eagle"}, "prefix_caching": True}
"""These values stand in for keys of `[config]` that a file needs and a search varies anyway."""


@dataclass(frozen=True)
class Space:
    pinned: dict[str, Any] = field(default_factory=dict)
    """These dotted keys get their values in every case, in this order."""
    engine: str = "builtin"
    any_design: bool = False
    """If it is set, a case draws its policies too, faulty ones included."""
    wide: bool = False
    """If it is set, a case may have features that only this engine has, or seldom used ones."""

    def holds(self, key: str) -> bool:
        """Say whether this key is pinned, or a table above it, or a key below it."""
        return any(
            f"{key}.".startswith(f"{pin}.") or pin.startswith(f"{key}.") for pin in self.pinned
        )

    def pin(self, document: Document) -> Document:
        for key, value in self.pinned.items():
            document = assign(document, key, value)
        return document


def space_around(
    scenario: Scenario | None, settings: Mapping[str, Any], engine: str = "builtin"
) -> Space:
    """Pin `settings`, and the groups, design and kernel of a scenario that was loaded with them."""
    for key in settings:
        if key.partition(".")[0] in _NOT_FOR_A_SEARCH and key != "workload.acceptance":
            raise InputError(f"--set {key}: a search makes its own requests and judges them itself")
    require_followed(settings, engine)
    if scenario is None:
        return Space(dict(settings), engine, wide=engine == "builtin")
    config = as_document(scenario.config)
    pinned = {
        "config.groups": config["groups"],
        "design": as_document(scenario.design),
        "kernel": as_document(scenario.kernel),
        **{f"config.{name}": config[name] for name in _OF_THE_MODEL if name in config},
    }
    if transfer := scenario.transfer:
        pinned |= {"transfer.source": transfer.source}
        pinned |= {"transfer.block_size": transfer.block_size} if transfer.block_size else {}
    pinned |= {f"worker.{name}": value for name, value in as_document(scenario.worker).items()}
    if any(group.drafter for group in scenario.config.groups):
        pinned["config.speculative.method"] = scenario.config.other_draft_model or "eagle"
    if _is_sized_for_its_drafts(scenario):
        pinned["config.speculative.k"] = scenario.config.max_drafts
    if any(group.mode == "none" for group in scenario.config.groups):
        pinned["config.prefix_caching"] = False
    # The scenario has every setting already, but those inside a pinned table need no pin.
    tables = tuple(f"{key}." for key in pinned)
    pinned |= {key: value for key, value in settings.items() if not f"{key}.".startswith(tables)}
    return Space(pinned, engine, wide=engine == "builtin")


def load_base(source: str, **overrides: Any) -> Scenario:
    """Load a scenario that may leave out the required keys which a search varies anyway."""
    document: Document | None = None
    while True:
        try:
            if document is None:
                return load(source, **overrides)
            return interpret(document, Path(source), **overrides)
        except InputError as error:
            missing = error.__cause__.needs if isinstance(error.__cause__, BadValue) else None
            if missing not in _STAND_INS:
                raise
            document = document or read_document(Path(source))
            if missing in document.get("config", {}):
                raise
            document = assign(document, f"config.{missing}", _STAND_INS[missing])


def _is_sized_for_its_drafts(scenario: Scenario) -> bool:
    """With more drafts such a group would overflow, and that is no fault of the design."""
    return any(
        group.speculative_blocks is not None
        or group.drafter
        or (group.kind == Kind.RING and group.block_size and scenario.config.max_drafts)
        for group in scenario.config.groups
    )
