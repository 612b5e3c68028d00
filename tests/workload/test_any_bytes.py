"""Whatever a file holds, its reader gives a result, or an error that names the file."""

import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.engines.planning.source import find_model
from tests.support import ROOT
from tests.workload.samples import TIMED, UNTIMED, on_trace, read

STORED = ROOT / "tests/data/version-1"
MODEL = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "layer_types": ["full_attention", "full_attention"],
    "use_sliding_window": False,
    "torch_dtype": "bfloat16",
}
VALUES = (
    *("null", "true", "-1", "0", "0.5", "1e999", "NaN", "1e18", "9" * 30, "9" * 5000, "1.000"),
    *(
        '""',
        '"x"',
        '"1,5"',
        '"25:61"',
        '"\\ud800"',
        '"\\u0000"',
        '"²"',
        "٣",
        "",
        "0001-01-01 00:00",
    ),
    *("[]", "{}", "[[]]", "[{}]", "[null]", '{"value": []}', "[" * 2000, "[1, 2]", '["a"]'),
)
PIECE = re.compile(r'"[^"\n]*"|[\w.+-]+|\[[^][]*\]')
QUICK = settings(max_examples=max(1, settings().max_examples * 2 // 3))


@st.composite
def damaged(draw, samples):
    """Values swapped for others, which passes the syntax; then bytes spliced, which does not."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 2))):
        start, stop = draw(st.sampled_from([piece.span() for piece in PIECE.finditer(text)]))
        text = text[:start] + draw(st.sampled_from(VALUES)) + text[stop:]
    data = draw(st.sampled_from([bytes, bytes, bytes, gzip.compress]))(text.encode())
    if draw(st.integers(0, 2)) == 2:
        at, cut = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 9, len(data)]))
        noise = st.binary(max_size=6) | st.text('09,;.-:"e[]{}#\r\n\0 ', max_size=6).map(str.encode)
        data = data[:at] + draw(noise) + data[at + cut :]
    return data


def outcome(reader, path, data):
    path.write_bytes(data)
    try:
        return reader(str(path))
    except sim.InputError as error:
        message = str(error)
    assert message.startswith(str(path))
    return None


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("any") / "file"


@given(damaged([*TIMED.values(), *UNTIMED.values()]) | st.binary(), st.booleans())
def test_a_trace(path, data, skip):
    arrivals, _ = outcome(lambda name: read(name, skip_bad_rows=skip), path, data) or ([], [])
    times = [arrival.time_us for arrival in arrivals]
    assert times == sorted(times)
    for arrival in arrivals:
        assert sum(count for _, count in arrival.shared) <= arrival.prompt_length


@QUICK
@given(damaged([*TIMED.values(), *UNTIMED.values()]))
def test_a_run_accounts_for_every_request_of_a_trace(path, data):
    short = {"config.max_model_len": 64}
    result = outcome(lambda name: sim.run(on_trace(name, **short)), path, data)
    if result and result.status != "refused":
        stats = result.stats
        served = stats.requests_finished + stats.requests_aborted
        assert served + stats.requests_empty + stats.requests_too_long == stats.requests_total


@QUICK
@given(damaged([(STORED / "stale-page-reuse.toml").read_text()]))
def test_a_scenario(path, data):
    scenario = outcome(sim.load, path, data)
    assert scenario is None or scenario.config.groups


@QUICK
@given(
    damaged([(STORED / name).read_text() for name in ("ring-overwrite.json", "synthetic.jsonl")])
)
def test_a_recording(path, data):
    result = outcome(sim.audit, path, data)
    assert result is None or result.engine == "recording"


def read_model(path):
    return find_model(str(path))


@QUICK
@given(damaged([json.dumps(MODEL)]))
def test_a_model_config(path, data):
    model = outcome(read_model, path, data)
    assert model is None or isinstance(model.files["config.json"], dict)


@pytest.mark.parametrize("pasted", ["{}", "```json\r\n{}\r\n```\r\n", "\u00a0{}"])
def test_a_config_and_a_scenario_may_be_pasted_from_a_page(path, pasted):
    scenario = {"name": "a\u00a0b", "config": {"groups": [{"kind": "full"}], "num_blocks": 9}}
    for_model, for_scenario = (
        pasted.format(json.dumps(each, ensure_ascii=False)).encode() for each in (MODEL, scenario)
    )
    assert outcome(read_model, path, for_model).files == {"config.json": MODEL}
    assert outcome(sim.load, path, for_scenario).name == scenario["name"]


@pytest.mark.parametrize("reader", [read, sim.load, sim.audit, read_model])
def test_nesting_just_short_of_what_json_refuses_is_no_crash(path, reader):
    recording = (STORED / "synthetic.jsonl").read_text()
    for depth in range(880, 1000, 3):
        deep = "[" * depth + "]" * depth
        texts = [f'{{"input_length": {deep}}}', recording.replace('"step":1', f'"step": {deep}')]
        assert [outcome(reader, path, text.encode()) for text in texts] == [None, None]
