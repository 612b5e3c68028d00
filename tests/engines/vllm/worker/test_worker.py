"""Against the installed vLLM's own engine core and worker. docs/vllm.md says how to run these."""

import json
import os
import socket
from functools import partial
from importlib.util import find_spec

import pytest

import sim
from sim.config.load import parse
from sim.errors import CannotCheck, CannotDrive
from sim.search.runner import Options, trust, trusted_vllm
from sim.search.runner.real_worker import on_the_real_worker
from sim.search.runner.shared import blank_result
from tests.engines.vllm.worker import plants
from tests.support import command, full, mamba, sliding

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

VERSION = trusted_vllm("vllm").version
RELEASE = tuple(map(int, VERSION.split(".")[:2]))
EAGLE = {"k": 2, "method": "eagle", "accept": [0, 2, 1]}
WINDOWED, HYBRID = [full(), sliding(4, 6)], [full(8), mamba(8)]


def case(groups, top=(), **config):
    requests = [
        {"prompt": [[1, 10], [100 * (index + 1), tail]], "max_tokens": 12, "arrival": 2 * index}
        for index, tail in enumerate((3, 1, 7, 2))
    ]
    limits = {
        "num_blocks": 24,
        "max_model_len": 40,
        "max_num_batched_tokens": 16,
        "max_num_seqs": 4,
    }
    config = {"groups": groups, "prefix_caching": True} | limits | config
    return parse({"config": config, "requests": requests, **dict(top)})


def planted(scenario, plant, **options):
    blank = blank_result("planted", f"vllm {VERSION}")
    return on_the_real_worker(blank, scenario, None, Options("vllm", **options), plant)


TRITON = {"kernel": {"backend": "triton", "block_sizes": [2]}}
GRAPHS = {"worker": {"cuda_graphs": True}}
SOUND = {
    "preemption": case([full()], num_blocks=12),
    "window-release": case(WINDOWED, TRITON),
    "chunked-prefill": case(
        [full(), {"kind": "chunked_local", "block_size": 4, "chunk": 8}], max_num_batched_tokens=11
    ),
    "prefix-hit": case(HYBRID, {"kernel": {"mamba_backend": "mamba2"}}),
    "page-reused": case([mamba()], prefix_caching=False, num_blocks=3),
    "draft-rejected": case(WINDOWED, speculative=EAGLE, async_scheduling=True, num_blocks=40),
    "full-rejection": case([full()], speculative={"k": 3, "accept": [0, 3]}),
    "graph-replay": case(HYBRID, GRAPHS),
}


@pytest.mark.parametrize("path", SOUND)
def test_a_sound_run_is_clean_and_its_events_audit_alike(path, tmp_path):
    result = sim.run(SOUND[path], engine="vllm", events=tmp_path / "events.jsonl")
    assert (result.status, result.engine) == ("clean", f"vllm {VERSION}")
    assert result.paths[path] > 0
    assert result.stats.requests_finished == 4
    assert sim.audit(tmp_path / "events.jsonl").status == "clean"


@pytest.mark.parametrize(("accept", "steps"), [([0], 10), ([2], 4), ([2, 0], 5)])
def test_the_scenario_says_how_many_drafts_the_real_sampler_keeps(accept, steps):
    config = {"groups": [full()], "num_blocks": 16, "max_model_len": 40, "speculative": EAGLE}
    request = {"prompt": [[1, 5]], "max_tokens": 10, "accept": accept}
    result = sim.run(parse({"config": config, "requests": [request]}), engine="vllm")
    assert (result.status, result.stats.steps) == ("clean", steps + (accept == [2, 0]))


def test_the_stale_page_is_in_0_26_and_gone_from_0_27_on():
    result = sim.run("stale-page-reuse", engine="vllm")
    assert result.outcome == ("stale-page" if RELEASE == (0, 26) else "clean")


@pytest.mark.parametrize(
    ("plant", "scenario", "kind", "place"),
    [
        (plants.withhold_new_blocks, case([full()]), "wild-write", "block_table.py"),
        (plants.start_a_token_late, case([full()]), "wrong-input", "vllm/v1/worker/"),
        (plants.widen_the_window, case(WINDOWED, TRITON), "wrong-read", "vllm/v1/"),
        (plants.zero_a_block_beyond_the_pool, case(HYBRID), "crash", "in _zero_kv_blocks_kernel"),
        (plants.lose_a_table, case([full()]), "crash", "vllm/v1/core/"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_found_and_names_a_line_of_vllm(plant, scenario, kind, place):
    assert planted(scenario, None).status == "clean"
    found = planted(scenario, plant).findings[0]
    assert (found.kind, place in found.source) == (kind, True)


def test_the_kernels_confirm_a_finding_on_the_workers_addresses():
    short = case([full()], {"requests": [{"prompt": [[1, 3]], "max_tokens": 4}] * 2})
    assert planted(short, None, cross_check=True).cross_check.verdict == "clean"
    assert (
        planted(short, plants.withhold_new_blocks, cross_check=True).cross_check.verdict
        == "confirmed"
    )


def test_vllms_kernels_do_in_c_what_they_do_in_the_interpreter(tmp_path):
    compare = partial(plants.compare_with_the_interpreter, tmp_path / "kernels")
    assert planted(case(HYBRID, speculative=EAGLE), compare).status == "clean"
    assert len(set((tmp_path / "kernels").read_text().split())) >= 5


def test_a_gap_in_a_stand_in_is_not_blamed_on_vllm():
    with pytest.raises(CannotDrive, match="kvsan cannot drive"):
        planted(case([full()]), plants.break_a_stand_in)


def test_vllm_may_open_no_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(CannotCheck, match="allows it no network"):
            planted(case([full()]), partial(plants.call, server.getsockname()[1]))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_what_vllm_rejects_is_refused_with_its_reason():
    result = sim.run(case([full()], chunked_prefill=False), engine="vllm")
    assert (result.status, "max_num_batched_tokens" in result.refusal) == ("refused", True)


def test_a_stall_says_whether_vllm_would_have_started():
    (found,) = sim.run(case([full()], num_blocks=3), engine="vllm").findings
    assert (found.kind, "would refuse to start" in found.message) == ("stall", True)


def test_the_self_test_passes():
    assert RELEASE < (0, 33) or trust._self_test(VERSION, "vllm") is None


def test_a_search_reuses_engines_and_says_what_it_has_run(tmp_path):
    keys = "--set config.policy=fcfs --set config.groups=[{kind='\"full\"',block_size=4}]"
    keys += " --set transfer=null --set config.speculative=null"
    told = json.loads(
        command(f"fuzz --engine vllm {keys} --cases 40 --jobs 1 --out {tmp_path} --json").out
    )
    assert (told["status"], told["cases"]) == ("clean", 40)
    files = told["coverage"]["files"]
    for name in ("v1/core/sched/scheduler.py", "v1/worker/gpu/block_table.py"):
        assert 0.3 < files[name]["reached"] / files[name]["lines"] < 1


def test_a_reused_worker_has_forgotten_the_requests_of_its_last_run():
    """The V1 runner would look for the short request's state in the long one's column."""
    long, short = (
        case(HYBRID, {"requests": [{"prompt": [[1, length]], "max_tokens": 2}]})
        for length in (30, 3)
    )
    assert [planted(one, None, is_search=True).status for one in (long, short)] == ["clean"] * 2


def test_a_right_convolution_does_not_hide_a_wrong_state():
    drafts = {"k": 1, "method": "ngram", "accept": [1]}
    request = {"requests": [{"prompt": [[1, 5]], "max_tokens": 8}]}
    scenario = case([mamba(), full()], request, speculative=drafts, prefix_caching=False)
    assert planted(scenario, None).status == "clean"
    assert planted(scenario, plants.keep_an_older_state).kinds == ["wrong-read"]


def test_a_request_that_waits_for_a_deep_queue_to_empty_is_no_stall():
    if RELEASE < (0, 36):
        pytest.skip("the depth is an option of later releases")
    requests = [{"prompt": [[100, 10]], "max_tokens": 8}, {"prompt": [[100, 1]], "max_tokens": 9}]
    deep = {"async_scheduling": True, "engine_args": {"async_scheduling_depth": 3}}
    scenario = case([full()], {"requests": requests}, num_blocks=8, max_model_len=27, **deep)
    result = sim.run(scenario, engine="vllm")
    assert (result.status, result.paths["preemption"] > 0) == ("clean", True)


def test_further_options_reach_the_scheduler():
    """Without the hybrid manager, a window keeps its blocks."""
    options = {"disable_hybrid_kv_cache_manager": True, "enable_kv_cache_events": True}
    plain, changed = (
        sim.run(case([full(), sliding()], num_blocks=60, **keys), engine="vllm")
        for keys in ({}, {"engine_args": options})
    )
    assert (plain.status, changed.status) == ("clean", "clean")
    assert plain.paths["window-release"] > changed.paths["window-release"] == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [("watermark", "other keys decide this"), ("trust_remote_code", "do not have")],
)
def test_an_option_that_is_not_the_scenarios_to_give_is_an_error(name, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.run(case([full()], engine_args={name: 1}), engine="vllm")


def test_the_death_of_vllms_process_is_a_crash():
    """It comes last, since the next run has to import vLLM again."""
    (found,) = planted(case([full()]), plants.die).findings
    assert (found.kind, "SIGKILL" in found.message) == ("crash", True)
