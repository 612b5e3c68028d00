"""Adapters, media, embeddings, weights and calls, on the installed vLLM's own worker."""

import os
import sys
from importlib.util import find_spec

import pytest

from sim.config.load import parse
from sim.search.runner import trusted_vllm
from sim.search.runner.options import Options
from sim.search.runner.real_worker import on_the_real_worker
from sim.search.runner.running import blank_result

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

CONFIG = {
    "groups": [{"kind": "full", "block_size": 4}],
    "num_blocks": 40,
    "max_model_len": 40,
    "max_num_batched_tokens": 8,
    "max_num_seqs": 2,
    "prefix_caching": True,
}
GRAPHS = {"worker": {"cuda_graphs": True}}
NAP = [{"step": 8, "call": "sleep"}, {"step": 9, "call": "wake_up"}]


def request(arrival=0, **keys):
    return {"prompt": [[100, 13]], "max_tokens": 4, "arrival": arrival, **keys}


def media(*ids):
    return [{"start": 1 + 5 * place, "count": 4, "id": id} for place, id in enumerate(ids)]


def run(*requests, plant=None, config=None, **keys):
    scenario = parse({"config": CONFIG | (config or {}), "requests": list(requests), **keys})
    return on_the_real_worker(blank_result("", "vllm"), scenario, None, Options("vllm"), plant)


def clean(*requests, **keys):
    result = run(*requests, **keys)
    assert (result.status, [one.message for one in result.findings]) == ("clean", [])
    return result.paths


def found(*requests, **keys):
    finding = run(*requests, **keys).findings[0]
    return f"{finding.kind}: {finding.message}"


def release():
    return tuple(map(int, trusted_vllm("vllm").version.split(".")[:2]))


# These run in vLLM's process, and each plants a fault in one engine.


def worker():
    return sys.modules["sim.engines.vllm.cpu.worker"].StandInWorker.started[0]


def never_reset(scheduler):
    scheduler.kv_cache_manager.reset_prefix_cache = lambda: True


def never_reset_the_connector(scheduler):
    scheduler.connector.reset_cache = lambda: True


def never_reset_the_encoder(scheduler):
    scheduler.reset_encoder_cache = worker().reset_encoder_cache = lambda: None


def fill_each_slot_once(scheduler):
    layer = worker().get_model().o_proj
    fill = layer.set_lora
    layer.set_lora = lambda slot, *weights: layer.lora_a_stacked[0].any() or fill(slot, *weights)


def change_arrivals(scheduler, change):
    add = scheduler.add_request
    scheduler.add_request = lambda request: (change(request), add(request))


def name_all_media_alike(scheduler):
    def change(request):
        for feature in request.mm_features:
            feature.identifier = "alike"

    change_arrivals(scheduler, change)


def reverse_the_encoders_output(scheduler):
    model = worker().get_model()
    encode = model.embed_multimodal
    model.embed_multimodal = lambda **inputs: [one.flip(0) for one in encode(**inputs)]


def hash_no_embeddings(scheduler):
    def change(request):
        embeds, request.prompt_embeds = request.prompt_embeds, None
        request.block_hashes.clear()
        request.update_block_hashes()
        request.prompt_embeds = embeds

    change_arrivals(scheduler, change)


def test_a_reset_preempts_only_when_it_is_told_to():
    call = {"step": 3, "call": "reset_prefix_cache"}
    declined = clean(request(), calls=[call])
    forced = clean(request(), calls=[call | {"reset_running_requests": True}])
    assert (declined["cache-reset"], declined["preemption"]) == (0, 0)
    assert (forced["cache-reset"], forced["preemption"], forced["prefix-hit"]) == (1, 1, 0)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("mode", "aborts", "preemptions"), [("abort", 1, 0), ("keep", 0, 1), ("wait", 0, 0)]
)
def test_sleep_deals_with_a_running_request_by_its_mode(mode, aborts, preemptions, is_async):
    calls = [{"step": 3, "call": "sleep", "mode": mode}, {"step": 30, "call": "wake_up"}]
    paths = clean(request(), request(4), calls=calls, config={"async_scheduling": is_async})
    assert (paths["sleep"], paths["abort"], paths["preemption"]) == (1, aborts, preemptions)


def test_a_block_cached_before_a_sleep_is_gone():
    assert clean(request(), request(12), calls=NAP)["prefix-hit"] == 0
    assert found(request(), request(12), calls=NAP, plant=never_reset).startswith("wrong-read: r1")


def test_new_weights_wait_for_the_old_requests_and_share_nothing_with_them():
    requests = request(), request(1, weights=1), request(20, weights=1)
    paths = clean(*requests)
    assert (paths["weight-update"], paths["prefix-hit"]) == (1, 1)
    assert "with other weights" in found(*requests, plant=never_reset)


def test_new_weights_empty_the_connector_and_the_encoder_cache_too():
    offloaded, host = (request(), request(1, weights=1)), {"source": "host"}
    assert clean(*offloaded, transfer=host)["load"] == 0
    assert "other weights" in found(*offloaded, transfer=host, plant=never_reset_the_connector)
    encoded = request(media=media(1)), request(1, media=media(1), weights=1)
    assert clean(*encoded)["weight-update"] == 1
    stale = found(*encoded, plant=never_reset_the_encoder)
    assert stale.endswith("weights version 0 instead of weights version 1")


@pytest.mark.parametrize("keys", [{}, GRAPHS, {"config": {"max_loras": 2}}])
def test_adapters_take_turns_in_the_slots(keys):
    requests = request(adapter="x"), request(adapter="y"), request(1), request(30, adapter="x")
    assert clean(*requests, **keys)["prefix-hit"] == 1


def test_a_slot_that_keeps_the_last_adapter_is_found():
    message = found(request(adapter="x"), request(9, adapter="y"), plant=fill_each_slot_once)
    assert message.endswith("r1's position 0, the model is given adapter x instead of adapter y")


@pytest.mark.parametrize("in_place", [False, True])
def test_a_reloaded_adapter_hits_the_old_ones_blocks_before_0_31(in_place):
    requests = (
        request(adapter="x"),
        request(9, adapter="x", adapter_version=1, load_inplace=in_place),
    )
    assert clean(*requests, config={"prefix_caching": False})["adapter-reload"] == 1
    messages = [one.message for one in run(*requests).findings[:1]]
    assert ["another adapter" in one for one in messages] == [True] * (release() < (0, 31))


def test_an_adapter_collides_with_a_salt_before_0_31():
    kinds = [one.kind for one in run(request(adapter="x"), request(9, salt="x")).findings[:1]]
    assert kinds == ["wrong-read"] * (release() < (0, 31))


@pytest.mark.parametrize(
    "keys", [{}, GRAPHS, {"config": {"speculative": {"k": 1, "method": "eagle"}}}]
)
def test_media_is_shared_as_far_as_it_is_equal(keys):
    requests = (
        request(media=media(1, 2)),
        request(media=media(3, 2)),
        request(30, media=media(1, 2)),
    )
    assert clean(*requests, **keys)["prefix-hit"] == 1


def test_an_embedding_of_another_item_or_offset_is_found():
    other = found(request(media=media(1, 2)), plant=name_all_media_alike)
    assert other.endswith("position 6, the model is given media item 1 instead of media item 2")
    turned = found(request(media=media(1)), plant=reverse_the_encoders_output)
    assert "position 1, the model is given an unknown token" in turned


def test_only_equal_prompt_embeddings_share():
    first, twin = request(prompt_embeds=True), request(9, prompt_embeds=True)
    other = twin | {"prompt": [[500, 13]]}
    assert clean(first, twin, other, request(9))["prefix-hit"] == 1
    assert found(first, other, plant=hash_no_embeddings).startswith("wrong-read: r1")
