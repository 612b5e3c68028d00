"""Decode context parallelism and pipeline parallelism, on the installed vLLM's own workers."""

import pytest

import sim
from sim.errors import CannotCheck
from tests.engines.vllm.worker import parallel_plants as plants
from tests.engines.vllm.worker.test_worker import (
    EAGLE,
    GRAPHS,
    HYBRID,
    RELEASE,
    WINDOWED,
    case,
    planted,
)
from tests.support import full

RANKS, STAGES = {"decode_context_parallel_size": 2}, {"pipeline_parallel_size": 2}
SOUND = {
    "preemption": case([full(2)], num_blocks=12, async_scheduling=True, **RANKS),
    "chunked-prefill": case(
        [full()],
        max_num_batched_tokens=7,
        engine_args={"cp_kv_cache_interleave_size": 2},
        **RANKS,
    ),
    "window-release": case(WINDOWED, **STAGES),
    "prefix-hit": case(HYBRID, **STAGES),
    "graph-replay": case([full(2)], GRAPHS, async_scheduling=True, **RANKS, **STAGES),
}


@pytest.mark.parametrize("path", SOUND)
def test_a_sound_run_is_clean(path):
    if path == "graph-replay" and RELEASE < (0, 33):
        pytest.skip("the V2 runner captures its graphs without attention to the context")
    result = planted(SOUND[path], None, is_search=True)
    assert (result.status, result.stats.requests_finished) == ("clean", 4)
    assert result.paths[path] > 0


def test_the_joint_events_of_the_ranks_audit_alike(tmp_path):
    short = case([full(2)], {"requests": [{"prompt": [[1, 7]], "max_tokens": 3}]}, **RANKS)
    assert sim.run(short, engine="vllm", events=tmp_path / "events.jsonl").status == "clean"
    assert sim.audit(tmp_path / "events.jsonl").status == "clean"


@pytest.mark.parametrize(
    ("plant", "keys", "kind"),
    [
        (plants.withhold_new_blocks, RANKS, "wild-write"),
        (plants.withhold_new_blocks, STAGES, "wild-write"),
        (plants.store_with_another_interleave, RANKS, "wrong-read"),
        (plants.read_through_a_shifted_table, RANKS, "wrong-read"),
        (plants.take_the_first_ranks_lengths, RANKS, "wrong-read"),
    ],
)
def test_a_fault_of_one_worker_is_found(plant, keys, kind):
    found = planted(case([full()], **keys), plant).findings[0]
    assert (found.kind, found.source.startswith("vllm/")) == (kind, True)


@pytest.mark.parametrize(
    "scenario",
    [
        case(WINDOWED, **RANKS),
        case([full() | {"mla": True}], **RANKS),
        case([full()], decode_context_parallel_size=3),
        case([full()], speculative=EAGLE, **STAGES),
    ],
)
def test_what_is_beyond_the_workers_is_not_judged(scenario):
    with pytest.raises(CannotCheck, match=r"cannot run with config.*parallel_size"):
        sim.run(scenario, engine="vllm")


@pytest.mark.parametrize("keys", [RANKS, STAGES])
def test_the_built_in_engine_does_not_pass_over_the_keys(keys):
    with pytest.raises(CannotCheck, match="does not follow this key"):
        sim.run(case([full()], **keys))
