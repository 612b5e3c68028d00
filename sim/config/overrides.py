"""Lay `[fix]` and `--set` over a parsed scenario."""

import tomllib
from collections.abc import Mapping
from typing import Any

from sim.config.design_table import without_overridden
from sim.config.document import MAX_DEPTH
from sim.config.rules import BadValue, within
from sim.errors import InputError, excerpt


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML, or null, or else a plain string."""
    name, equals, value = (part.strip() for part in setting.partition("="))
    if not equals or not name:
        raise InputError(f"--set {excerpt(setting)}: write KEY=VALUE, as in design.zeroing=never")
    try:
        return name, None if value == "null" else tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return name, value


def assign(node: Any, dotted: str, value: Any) -> Any:
    """Return a copy of `node` with `value` in place of whatever stood at the dotted key."""
    if dotted.count(".") >= MAX_DEPTH:
        raise BadValue(f"a key has {MAX_DEPTH} parts at most", dotted[:40])
    name, _, rest = dotted.partition(".")
    copy, slot, child = _open(node, name)
    if name == "design":
        child = without_overridden(child, {rest: value})
    copy[slot] = within(name, assign, child, rest, value) if rest else value
    return copy


def merge(node: Any, patch: Any) -> Any:
    """Return a copy of `node` with the leaves of `patch` assigned. A list is a leaf."""
    if not isinstance(patch, Mapping):
        return patch
    node = {} if node is None else node
    for dotted, value in patch.items():
        name, _, rest = dotted.partition(".")
        node, slot, child = _open(node, name)
        node[slot] = within(name, merge, child, {rest: value} if rest else value)
    return node


def _open(node: Any, name: str) -> tuple[Any, str | int, Any]:
    """Return a shallow copy of a table or list, the slot in it that `name` means, and its value."""
    if node is None and not name.isdecimal():
        return {}, name, None
    if isinstance(node, dict):
        return dict(node), name, node.get(name)
    if not isinstance(node, list | None):
        raise BadValue("its parent is a plain value, and has no keys", name)
    if not node:
        raise BadValue("there is no list here to index", name)
    if name not in map(str, range(len(node))):
        raise BadValue(f"expected a list index from 0 to {len(node) - 1}", name)
    return list(node), int(name), node[int(name)]
