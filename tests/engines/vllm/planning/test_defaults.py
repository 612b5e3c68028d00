"""A key that a config leaves out has the value that transformers gives it."""

import json
from copy import deepcopy

import pytest

from sim.engines.vllm.planning.plan import read_model
from sim.errors import InputError
from tests.engines.vllm.planning.configs import CONFIGS, saved


def as_transformers_saves(config):
    transformers = pytest.importorskip("transformers")
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {config['model_type']}")
    filled = transformers.AutoConfig.for_model(**deepcopy(config))
    return json.loads(filled.to_json_string(use_diff=False))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_means_what_transformers_makes_of_it(tmp_path, name):
    def layers(config):
        return read_model(saved(tmp_path, config)).layers

    config = deepcopy(CONFIGS[name])
    text = config.get("text_config", config)
    text |= {"num_attention_heads": 64, "hidden_size": 3072}  # no default equals what these imply
    assert layers(as_transformers_saves(config)) == layers(config)
    for key in ("num_key_value_heads", "head_dim", "sliding_window", "attention_chunk_size"):
        value = text.pop(key, None)
        try:
            ours = layers(config)
        except InputError:
            text[key] = value
            continue
        assert layers(as_transformers_saves(config)) == ours, key
