"""Two of vLLM's engines, joined by its NixlConnector. docs/vllm.md says how to run these."""

import os
from importlib.util import find_spec

import pytest

from sim.config.load import parse
from sim.errors import Lacking, Refusal
from sim.search.runner.options import VLLM, Options
from sim.search.runner.real_worker import on_the_real_worker, vllm_process
from sim.search.runner.shared import blank_result
from tests.engines.vllm.worker import prefill_decode_plants as plants

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

FULL = {"kind": "full", "block_size": 4}
SLIDING = {"kind": "sliding", "block_size": 4, "window": 7}
MAMBA = {"kind": "mamba"}


def request(first, length, **keys):
    return {"prompt": [[first, length]], "max_tokens": 5, **keys}


THREE = request(100, 13), request(100, 15, arrival=4), request(900, 9, arrival=5, latency=4)


def run(groups=(FULL,), requests=THREE, plant=None, config=None, **transfer):
    limits = {"num_blocks": 40, "max_model_len": 24, "max_num_batched_tokens": 32}
    document = {
        "config": {"groups": list(groups), "max_num_seqs": 4} | limits | (config or {}),
        "transfer": {"source": "prefill"} | transfer,
        "requests": list(requests),
    }
    blank = blank_result("pair", VLLM)
    return on_the_real_worker(blank, parse(document), None, Options(VLLM), plant)


def kinds(result):
    return [(finding.kind, finding.pool) for finding in result.findings]


def release():
    return tuple(map(int, vllm_process().ready.version.split(".")[:2]))


@pytest.mark.parametrize(
    ("groups", "config", "loaded"),
    [
        ([FULL], {"prefix_caching": True}, 13 + 3 + 9),
        ([FULL], {"speculative": {"k": 2}}, 37),
        ([FULL, SLIDING], {"async_scheduling": True}, 37),
        ([FULL, MAMBA], {"async_scheduling": True}, 37 - 3),  # Each computes its last token.
    ],
)
def test_the_decode_node_loads_what_it_has_not_cached(groups, config, loaded):
    result = run(groups, config=config, latency=1)
    assert (result.status, result.stats.requests_finished) == ("clean", 3)
    assert result.stats.tokens_loaded == loaded


@pytest.mark.parametrize(("prefill", "decode"), [(2, 1), (1, 2)])
def test_heads_reach_their_rank_between_unequal_tensor_parallel_sizes(prefill, decode):
    result = run([FULL, MAMBA], tensor_parallel_size=prefill, decode_tensor_parallel_size=decode)
    assert (result.status, result.stats.tokens_loaded) == ("clean", 34)


@pytest.mark.parametrize(("policy", "tokens"), [("recompute", 17 + 5), ("fail", 5)])
def test_the_blocks_of_a_failed_load_come_back_when_their_lease_ends(policy, tokens):
    requests = request(100, 13, load_fails=True), request(200, 13)
    result = run(requests=requests, num_blocks=7, kv_load_failure_policy=policy)
    assert (result.status, result.paths["failed-load"]) == ("clean", 1)
    assert result.stats.tokens_scheduled == tokens


def test_a_request_may_stay_local_or_be_aborted_on_either_node():
    requests = [
        request(100, 9, remote=False),
        request(200, 9, abort_step=4, latency=6),
        request(300, 20, abort_step=1),
    ]
    result = run(requests=requests, config={"max_num_batched_tokens": 12})
    assert (result.status, result.stats.tokens_loaded) == ("clean", 9)
    assert (result.paths["abort"], result.paths["abort-during-load"]) == (2, 1)


def test_smaller_blocks_are_rearranged_as_they_arrive():
    result = run(block_size=2)
    # The first releases rearrange a page as if its slots came before its heads.
    assert kinds(result) == ([("crash", None)] if release() <= (0, 31) else [])
    assert result.paths["load"]


def test_a_failed_handshake_is_a_refusal_and_no_failed_load():
    with pytest.raises(Refusal, match="block size"):
        run(block_size=8)


def test_zeroing_what_is_loaded_is_a_race():
    requests = request(100, 9, remote=False, max_tokens=9), request(200, 13)
    options = {"groups": [FULL, MAMBA], "requests": requests, "config": {"async_scheduling": True}}
    assert kinds(run(**options)) == []
    result = run(**options, plant=plants.zero_what_is_loaded)
    assert kinds(result)[0] == ("race", None)
    assert "zeroing" in result.findings[0].message


def test_freeing_the_prefilled_blocks_before_they_are_read_is_a_race():
    requests = request(100, 13, latency=6), request(200, 13, arrival=3)
    result = run(requests=requests, num_blocks=7, plant=plants.free_before_the_read)
    assert kinds(result)[0] == ("race", "prefill")


def test_freeing_them_once_the_first_of_two_ranks_has_read_is_a_race():
    requests = request(100, 13, latency=30), request(200, 13, arrival=3)
    options = {"requests": requests, "num_blocks": 7, "decode_tensor_parallel_size": 2}
    assert kinds(run(**options)) == []
    assert kinds(run(**options, plant=plants.free_after_one_reader))[0] == ("race", "prefill")


def test_blocks_that_only_a_lease_would_free_have_leaked():
    requests = request(100, 9, remote=False), request(200, 9, abort_step=1)
    assert kinds(run(requests=requests)) == []
    result = run(requests=requests, plant=plants.tell_of_no_abort)
    assert kinds(result) == [("pool-accounting", "prefill")]


def test_a_prefill_pool_that_is_too_small_stalls():
    result = run(requests=[request(100, 20)], num_blocks=3)
    assert kinds(result) == [("stall", None)]
    assert "on the prefill node" in result.findings[0].message


def test_a_release_lacks_what_its_own_code_fails_to_start_with():
    if release() > (0, 26):
        pytest.skip("later releases differ in what they do without attention")
    with pytest.raises(Lacking, match=r"fails to start \(StopIteration at vllm/"):
        run([MAMBA])
