"""`needle`, as a user meets it."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import ROOT, command


def test_the_four_caches_as_json(folder, where):
    ran = command(f"needle {folder} --needles 2 --seed 1 --json")
    report = json.loads(ran.out)
    assert (ran.status, ran.err) == (0, "")
    assert (report["device"], report["seed"], report["windowed_layers"]) == (where, 1, 2)
    seen = [
        (
            cache["name"],
            {group["dtype"] for group in cache["sanitizer"]["groups"]},
            cache["sanitizer"]["status"],
            not any(answer["nan"] for answer in cache["answers"]),
            any(answer["flagged"] for answer in cache["answers"]),
            cache["score"],
        )
        for cache in report["caches"]
    ]
    assert seen == [
        ("bf16", {"bf16"}, "clean", True, False, 0),
        ("fp8", {"fp8"}, "clean", True, False, 0),
        ("mixed, not zeroed", {"bf16", "fp8"}, "findings", False, True, 0),
        ("mixed, zeroed", {"bf16", "fp8"}, "clean", True, False, 0),
    ]


def test_what_a_model_says_cannot_steer_the_terminal(folder):
    ran = command(f"needle {folder} --needles 1")
    assert (ran.status, ran.out.count("NaN from a stale page")) == (0, 1)
    assert '"\\x1b[2J\\n\\x1b[2J\\n' in ran.out
    assert all(line.isprintable() for line in ran.out.split("\n"))
    assert "error[stale-page]: r0 loads bf16 leftovers as fp8" in ran.out
    summary = ran.out.splitlines()[-2]
    assert " ".join(summary.split()) == "mixed, not zeroed 0.00 0/1 1 0 stale-page in 1 request"


def test_a_nan_that_the_sanitizer_did_not_foresee_exits_3(folder, monkeypatch):
    from sim.search.model import pool, retrieval
    from sim.search.model.caches import ZEROED

    monkeypatch.setattr(retrieval, "CACHES", [ZEROED])
    for kind in (pool.ReferencePool, pool.TritonPool):
        monkeypatch.setattr(kind, "zero", lambda self, blocks: None)
    ran = command(f"needle {folder} --needles 1")
    assert (ran.status, "clean, which leaves a NaN unexplained" in ran.out) == (3, True)
    assert "NaN unexplained, in step 1, layer " in ran.out


def test_a_nan_that_another_request_left_is_said_to_be_so(folder, monkeypatch):
    from sim.search.model import retrieval
    from sim.search.model.caches import UNZEROED

    monkeypatch.setattr(retrieval, "CACHES", [UNZEROED])
    ran = command(f"needle {folder} --needles 8")
    assert (ran.status, "  NaN left by r" in ran.out) == (0, True)


@pytest.mark.parametrize("template", [None, "<{{ messages[0].content }}>"])
def test_a_prompt_hides_its_code_beyond_the_window(model, template):
    from sim.search.model.needles import make_needles
    from tests.search.model.tiny import byte_tokenizer

    model = replace(model, tokenizer=byte_tokenizer())
    model.tokenizer.chat_template = template
    needles = make_needles(model, 10, seed=3)
    assert needles[:2] == make_needles(model, 2, seed=3) != make_needles(model, 2, seed=4)
    for needle in needles:
        text = model.tokenizer.decode(needle.prompt)
        before, after = text.split(needle.code)
        assert (len(needle.code), 240 <= len(needle.prompt) <= 480) == (5, True)
        assert len(after) > 64  # A token is a character.
        assert before.startswith("<") == bool(template)


@pytest.mark.parametrize(
    ("text", "found"),
    [(" 12345.", True), ("12345", True), ("123456", False), ("1234", False), ("9 12345", False)],
)
def test_only_the_code_itself_scores(where, text, found):
    from sim.search.model.needles import Needle

    assert Needle("12345", []).found_in(text) == found


def refusal(folder):
    ran = command(f"needle {folder} --needles 1")
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert ran.err.startswith(f"error: {folder}: ")
    return ran.err


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"auto_map": {"AutoConfig": "own.Config"}}, "the model's own code"),
        ({"quantization_config": {"quant_method": "awq"}}, "must be unquantised"),
        ({"num_hidden_layers": 1}, "num_hidden_layers is 1"),
        ({"num_hidden_layers": "five"}, "cannot read config.json"),
        ({"num_key_value_heads": 3}, "no multiple of num_key_value_heads"),
        ({"max_position_embeddings": 256}, "max_position_embeddings is 256"),
        ({"model_type": "mistral", "sliding_window": 128}, "sliding_window is 128"),
        ({"intermediate_size": 1 << 36}, "GiB in fp32"),
        ({"num_hidden_layers": 6}, "the weights lack model.layers.5."),
        ({"num_hidden_layers": 4}, "no place for model.layers.4."),
        ({"intermediate_size": 32}, "has another shape"),
    ],
)
def test_an_unfit_config_is_refused(copy, keys, cause):
    config = copy / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    assert cause in refusal(copy)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "cannot read config.json"),
        ("config.json", "[]", "cannot read config.json"),
        ("model.safetensors", None, "cannot load the weights"),
        ("model.safetensors", "cut off", "cannot load the weights"),
        ("tokenizer.json", "{}", "cannot load the tokenizer"),
        ("chat_template.jinja", "{% if", "cannot tokenize a prompt"),
        ("chat_template.jinja", "the same, always", "no prompt of 240 to 480 tokens"),
    ],
)
def test_a_damaged_folder_is_refused(copy, name, content, cause):
    if content is None:
        (copy / name).unlink()
    else:
        (copy / name).write_text(content)
    assert cause in refusal(copy)


@pytest.mark.parametrize(
    ("weight", "cause"),
    [(float("nan"), "input_layernorm.weight is not finite"), (3e38, "overflows fp32 by layer 1")],
)
def test_a_nan_of_the_models_own_is_not_blamed_on_a_cache(copy, weight, cause):
    from safetensors.torch import load, save_file

    weights = load((copy / "model.safetensors").read_bytes())
    weights["model.layers.1.input_layernorm.weight"][:] = weight
    save_file(weights, copy / "model.safetensors")
    assert cause in refusal(copy)


def test_a_path_that_is_no_folder_is_refused(folder):
    assert "no such folder" in refusal(folder / "absent")
    assert "no such folder" in refusal(folder / "config.json")


def test_without_the_extra_the_message_names_it():
    program = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None;"
        "from sim.cli import main; main(['needle'])"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert (ran.returncode, "pip install '.[model]'" in ran.stderr) == (2, True)


def test_a_missing_transformers_alone_gives_the_same_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    ran = command("needle --device cpu")
    assert (ran.status, "pip install '.[model]'" in ran.err) == (2, True)
