"""DFlash and a standalone draft model: sound runs are clean, and wrong addresses are found."""

import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest

import sim
from sim.errors import CannotCheck, Lacking
from sim.search.runner import VLLM
from sim.search.runner.options import Options
from sim.search.runner.real_worker import on_the_real_worker
from sim.search.runner.shared import blank_result
from tests.engines.vllm.worker.plants import _runner
from tests.engines.vllm.worker.test_layers import assert_clean, kinds, release
from tests.support import full, mamba, scenario

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

REQUESTS = [
    {"prompt": [[100, 21]], "max_tokens": 24},
    {"prompt": [[500, 45]], "max_tokens": 12, "arrival": 1},
    {"prompt": [[100, 19], [7, 3]], "max_tokens": 16, "arrival": 3},
]


def case(method, groups=None, requests=REQUESTS, k=3, graphs=False, **config):
    speculative = {"method": method, "k": k, "accept": [1, 0, 2, k]}
    usual = {"max_model_len": 64, "max_num_seqs": 3, "max_num_batched_tokens": 28}
    usual |= {"speculative": speculative, "prefix_caching": True, "async_scheduling": True}
    made = scenario(groups or [full(8)], requests, **usual | config)
    return replace(made, worker=replace(made.worker, cuda_graphs=graphs))


def run(made, plant=None):
    try:
        return on_the_real_worker(blank_result("drafters", VLLM), made, None, Options(VLLM), plant)
    except Lacking as lacking:
        if release() >= (0, 33) or "V1 runner" not in str(lacking):
            raise
        pytest.skip("this release takes the V1 runner, and says so")


def test_dflash_is_clean_as_it_is_deployed():
    requests = [
        {"prompt": [[100, 170]], "max_tokens": 60},
        {"prompt": [[500, 120]], "max_tokens": 90, "arrival": 1},
        {"prompt": [[100, 140], [7, 3]], "max_tokens": 60, "arrival": 3},
        {"prompt": [[900, 30]], "max_tokens": 200, "abort_step": 6},
    ]
    limits = {"max_model_len": 256, "max_num_batched_tokens": 128, "num_blocks": 8}
    made = case(
        "dflash", [full(64)], requests, 15, True, kernel={"backend": "flash-attn"}, **limits
    )
    paths = "prefix-hit", "chunked-prefill", "preemption", "draft-rejected", "graph-replay", "abort"
    assert_clean(run(made), *paths)


@pytest.mark.parametrize("method", ["dflash", "draft_model"])
def test_a_drafter_is_clean_beside_mamba(method):
    assert_clean(run(case(method, [full(8), mamba(8)])), "prefix-hit", "draft-rejected")


def test_dflash_keeps_its_context_at_max_model_len():
    """Releases before 0.36 wrap the queries past the limit around in the table's last block."""
    made = case(
        "dflash", [full(64)], [(100, 28)], 15, max_model_len=128, max_num_batched_tokens=128
    )
    assert kinds(run(made)) == ["wrong-read"] * (release() < (0, 36))


def change_the_context(change, scheduler):
    model = _runner().speculator.model
    store = model.precompute_and_store_context_kv
    model.precompute_and_store_context_kv = lambda *given: store(*change(*given))


def to_a_free_block(states, positions, slots):
    return states, positions, slots + 40 * 8 * (slots >= 0)


def without_its_last_token(states, positions, slots):
    return states[:-1], positions[:-1], slots[:-1]


def a_position_late(states, positions, slots):
    return states, positions + 1, slots


def store_a_query_over_the_context(scheduler):
    speculator = _runner().speculator
    generate, slots = speculator._generate_draft, speculator.block_tables.slot_mappings

    def changed(*arguments, **options):
        slots[0, 0] -= 1
        generate(*arguments, **options)

    speculator._generate_draft = changed


def reserve_a_slot_too_few(scheduler):
    scheduler.num_lookahead_tokens -= 1


@pytest.mark.parametrize(
    ("method", "plant", "kind"),
    [
        ("dflash", partial(change_the_context, to_a_free_block), "wild-write"),
        ("dflash", partial(change_the_context, without_its_last_token), "wrong-read"),
        ("dflash", partial(change_the_context, a_position_late), "wrong-input"),
        ("dflash", store_a_query_over_the_context, "wrong-read"),
        ("dflash", reserve_a_slot_too_few, "wrong-read"),
        ("draft_model", reserve_a_slot_too_few, "wrong-read"),
    ],
)
def test_a_planted_fault_is_found(method, plant, kind):
    assert kind in kinds(run(case(method), plant))


@pytest.mark.parametrize("engine", ["builtin", "vllm-scheduler"])
def test_other_engines_say_that_they_do_not_follow_it(engine):
    with pytest.raises(CannotCheck, match=r"config\.speculative\.method"):
        sim.run(case("dflash"), engine=engine)


def test_dflash_beside_mla_cannot_be_checked():
    with pytest.raises(CannotCheck, match="MLA"):
        sim.run(case("dflash", [full(8) | {"mla": True}]), engine=VLLM)
