"""Give vLLM the further options that a scenario has for its scheduler and its cache."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from vllm.config import CacheConfig, KVEventsConfig, SchedulerConfig
from vllm.engine.arg_utils import EngineArgs

from sim.errors import InputError, Lacking

KV_EVENTS, METRICS = "enable_kv_cache_events", "kv_cache_metrics"
INTERLEAVE = "cp_kv_cache_interleave_size"


def further_options(given: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return them as `EngineArgs`. The scenario's other keys have given those in `own`."""
    about_kv = {one.name for config in (SchedulerConfig, CacheConfig) for one in fields(config)}
    known = {one.name for one in fields(EngineArgs)} & {*about_kv, METRICS, INTERLEAVE} | {
        KV_EVENTS
    }
    for name in given:
        if name in own:
            raise InputError(f"config.engine_args.{name}: the scenario's other keys decide this")
        if name not in known:
            what = f"config.engine_args.{name}, which this vLLM's scheduler and cache do not have"
            raise Lacking(what, "leave it out, or use a release that has it")
    options = dict(given)
    if options.pop(KV_EVENTS, False):  # They are made as ever, and published nowhere.
        options["kv_events_config"] = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
    return options
