"""The keys for calls, adapters, media and embeddings, as far as they need no vLLM."""

import re
from collections import Counter
from random import Random

import pytest

import sim
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.write import as_document, write_scenario
from sim.engines.vllm.features import Features, beyond_the_features, plan_features
from sim.errors import CannotCheck
from sim.search import shrinker
from sim.search.causes import Cause, features_of
from sim.search.choices import Choices
from sim.search.space import Space
from sim.search.trial import Symptom, Trial
from sim.search.vllm_cases import generate_for_vllm

CONFIG = {"groups": [{"kind": "full", "block_size": 4}], "num_blocks": 20}
REQUEST = {"prompt": [[1, 9]], "max_tokens": 2}
SLEEP, WAKE = {"step": 3, "call": "sleep"}, {"step": 5, "call": "wake_up"}
RESET = {"step": 7, "call": "reset_prefix_cache"}
ITEM = {"start": 1, "count": 2, "id": "a"}


def document(*requests, config=None, **keys):
    listed = [REQUEST | one for one in requests or [{}]]
    return {"config": CONFIG | (config or {}), "requests": listed, **keys}


EVERYTHING = document(
    {"adapter": "x", "adapter_version": 5, "load_inplace": True, "prompt_embeds": True},
    {"weights": 3, "media": [ITEM, {"start": 4, "count": 3, "id": "b"}]},
    config={"max_loras": 2},
    calls=[SLEEP | {"level": 0, "mode": "keep"}, WAKE, RESET | {"reset_connector": False}],
)


@pytest.mark.parametrize(
    ("keys", "place", "cause"),
    [
        (document(calls=[SLEEP]), "calls.0.call", "needs a wake_up"),
        (document(calls=[SLEEP, WAKE | {"step": 10**9}]), "calls.0.call", "needs a wake_up"),
        (document(calls=[SLEEP, SLEEP, WAKE]), "calls.1.call", "asleep already"),
        (document(calls=[RESET, WAKE]), "calls.1.step", "lies before"),
        (document(calls=[RESET | {"level": 1}]), "calls.0.level", "only sleep has"),
        (document({"adapter_version": 1}), "requests.0.adapter_version", "needs an adapter"),
        (document({"prompt_embeds": True, "media": [ITEM]}), "requests.0.prompt_embeds", "media"),
    ],
)
def test_a_bad_key_is_named(keys, place, cause):
    with pytest.raises(BadValue) as bad:
        parse(keys)
    assert bad.value.key == place
    assert cause in bad.value.cause


def test_the_keys_survive_a_file(tmp_path):
    write_scenario(path := tmp_path / "all.toml", as_document(parse(EVERYTHING)))
    assert as_document(sim.load(path)) == EVERYTHING | {"name": "all"}


@pytest.mark.parametrize("engine", ["builtin", "vllm-scheduler"])
@pytest.mark.parametrize(
    ("keys", "key"),
    [
        (document(calls=[RESET]), "calls"),
        (document(config={"max_loras": 2}), "config.max_loras"),
        (document({"prompt_embeds": True}), "requests.0.prompt_embeds"),
        (document({"adapter": "x", "adapter_version": 1}), "requests.0.adapter"),
    ],
)
def test_no_other_engine_passes_over_them(keys, key, engine):
    with pytest.raises(CannotCheck, match=re.escape(key)):
        sim.run(parse(keys), engine=engine)


def test_an_engine_has_only_what_its_scenario_uses():
    assert plan_features(parse(document({"salt": "x", "weights": 1}, calls=[RESET]))) == Features()
    assert plan_features(parse(EVERYTHING)) == Features(True, 3, True, True)


def test_an_item_has_one_length():
    keys = document({"media": [ITEM]}, {"media": [ITEM | {"count": 3}]})
    assert list(beyond_the_features(parse(keys))) == ["the media item a in two lengths"]


def test_each_feature_is_drawn_now_and_then_and_can_be_followed():
    rng, space, seen = Random(0), Space(engine="vllm"), Counter()
    for _ in range(300):
        scenario = parse(generate_for_vllm(Choices.seeded(rng), space))
        assert not list(beyond_the_features(scenario))
        seen.update(features_of(scenario))
    names = "adapters", "salts", "weight updates", "media", "prompt embeddings", "sleep"
    for name in (*names, "reset_prefix_cache"):
        assert 8 <= seen[name] <= 60, name
    assert {"reloaded adapters", "load_inplace"} <= seen.keys()


def test_the_shrinker_keeps_only_what_a_failure_needs():
    symptom, needs = Symptom("wrong-read"), {"reloaded adapters", "media", "reset_prefix_cache"}

    def attempt(case, engine):
        try:
            return Trial(symptom if needs <= features_of(parse(case)) else None)
        except BadValue:
            return Trial()

    cause = Cause(symptom, frozenset(needs), None)
    best = shrinker.Shrinker(EVERYTHING, cause, Space(engine="vllm"), attempt=attempt).shrink()
    assert features_of(parse(best)) == needs | {"adapters"}
    assert best["calls"] == [{"step": 0, "call": "reset_prefix_cache"}]
    assert best["requests"][0]["adapter_version"] == 1
    assert [(one["start"], one["count"]) for one in best["requests"][1]["media"]] == [(0, 1)]
