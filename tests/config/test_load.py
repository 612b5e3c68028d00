import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.config.overrides import parse_setting
from sim.status import Status

MINIMAL = """
[config]
num_blocks = 16
groups = [{ kind = "full" }]

[[requests]]
prompt = [[100, 30]]
max_tokens = 4
"""


@pytest.fixture
def save(tmp_path):
    def write(content, name="mine.toml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_the_defaults(save):
    scenario = sim.load(save(MINIMAL))
    config = scenario.config
    sizes = config.max_num_batched_tokens, config.max_num_seqs, config.max_model_len
    assert sizes == (8192, 256, 131072)
    assert (config.chunked_prefill, config.reserve_full_isl, config.policy) == (True, True, "fcfs")
    assert (config.prefix_caching, config.async_scheduling, config.speculative) == (0, 0, None)
    assert (scenario.design.zeroing, scenario.kernel.loads) == ("mixed-precision", "page")
    assert (scenario.name, scenario.request_ids, scenario.expect.outcome) == (
        "mine",
        ["r0"],
        "clean",
    )


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps(tomllib.loads(MINIMAL)), "mine.json"),
        (json.dumps(tomllib.loads(MINIMAL)).encode("utf-16"), "mine.txt"),
        (MINIMAL.replace("\n", "\r\n").encode("utf-8-sig"), "mine.TOML"),
        (MINIMAL.replace("16", "16.0"), "mine.cfg"),
    ],
)
def test_other_spellings_give_the_same_scenario(save, content, name):
    assert sim.load(save(content, name)) == sim.load(save(MINIMAL))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (MINIMAL.replace("= 16", "="), "not valid TOML: Invalid value (at line 3"),
        ('{"config": {,}}', "line 1 column 13"),
        ('{"name": "a", "name": "b"}', "'name' is given twice"),
        (b"# caf\xe9\n", "line 1: not UTF-8"),
        ("a = " + "[" * 9999, "nested more than 16 deep"),
        ("version = 2\n" + MINIMAL, "version: this kvsan reads version 1, not 2"),
        (MINIMAL.replace("num_blocks", "num_block"), "config.num_block: unknown key; did you mean"),
        (MINIMAL.replace("16", '"16"'), "config.num_blocks: expected a whole number, not '16'"),
        (MINIMAL.replace("16", "true"), "config.num_blocks: expected a whole number, not true"),
        (MINIMAL.replace("16", "1_000_000_000_000"), "config.num_blocks: must be between 1 and"),
        (MINIMAL.replace("30", "1_000_000_000_000"), "requests.0.prompt.0.1: must be between"),
        (f"seed = {1 << 64}" + MINIMAL, "seed: must be between 0 and 18,446,744,073,709,551,615"),
        ('zeroing = "never"' + MINIMAL, "zeroing: unknown key; did you mean design.zeroing?"),
        ('path = "other.toml"' + MINIMAL, "path: unknown key"),
        (r'{"seed": "\ud800", "config": null}', "seed: expected a whole number"),
        (MINIMAL.replace('"full"', '"full", k_scale = -1'), "0.k_scale: must be between"),
        (MINIMAL.replace('"full"', '"ful"'), "config.groups.0.kind: unknown value 'ful'; did you"),
        (MINIMAL.replace('"full"', '"sliding"'), "config.groups.0.window: a sliding group needs"),
        (MINIMAL.replace('"full"', '"full", window = 4'), "window: only a sliding group"),
        (MINIMAL.replace('{ kind = "full" }', ""), "config.groups: the list is empty"),
        (MINIMAL.replace("[[100, 30]]", "[100, 30]"), "requests.0.prompt.0: expected a run"),
        (MINIMAL.replace("30", "0"), "requests.0.prompt: a prompt needs at least one token"),
        (MINIMAL + "arrival = 5\nabort_step = 2", "requests.0.abort_step: lies before"),
        (MINIMAL + '[[requests]]\nid = "r0"\nprompt = [[1, 1]]\nmax_tokens = 1', "requests.1.id"),
        (MINIMAL + '[workload]\ntrace = "a.csv"', "workload.trace: cannot be combined"),
        (MINIMAL + "[workload]\nstep_ms = nan", "workload.step_ms: must be between"),
        (MINIMAL + '[expect]\nfinding = "stale"', "expect.finding: unknown value"),
        (MINIMAL + '[fix]\ndesign.zeroin = "always"', "fix.design.zeroin: unknown key; did you"),
        (MINIMAL + "[fix]\nconfig.groups.3.block_size = 4", "fix.config.groups.3: expected a list"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_scenario_names_file_place_and_cause(save, content, message):
    path = save(content)
    with pytest.raises(sim.InputError) as error:
        sim.load(path)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(sim.InputError, match="did you mean 'stale-page-reuse'"):
        sim.load("stale-page")


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("k=3", 3),
        ("k = true", True),
        ("k=mixed-precision", "mixed-precision"),
        ('k="3"', "3"),
        ("k={a=[1, 2]}", {"a": [1, 2]}),
        ("k=null", None),
        ("k=a=b", "a=b"),
    ],
)
def test_a_setting_is_toml_or_else_a_string(setting, value):
    assert parse_setting(setting) == ("k", value)


def test_the_fix_comes_first_and_settings_after_it(save):
    fix = '[fix]\nconfig.num_blocks = 9\nconfig.groups.0.dtype = "fp8"\n"design.zeroing" = "always"'
    scenario = sim.load(save(MINIMAL + fix), fixed=True, settings={"config.num_blocks": 7})
    config = scenario.config
    assert (config.num_blocks, config.groups[0].dtype, scenario.design.zeroing) == (
        7,
        "fp8",
        "always",
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "stall"),
        ({"limit": 1, "seed": 3}, "stall"),
        ({"fixed": True}, "refused"),
        ({"settings": {"seed": 1}}, "clean"),
        ({"trace": "other.csv"}, "clean"),
    ],
)
def test_what_is_expected(save, options, expected):
    path = save(MINIMAL + '[expect]\nfinding = "stall"\n[fix]\nexpect.refused = true')
    assert sim.load(path, **options).expect.outcome == expected


def test_fixed_without_a_fix_is_an_error(save):
    with pytest.raises(sim.InputError, match=r"no \[fix\]"):
        sim.load(save(MINIMAL), fixed=True)


def test_a_trace_in_the_file_is_beside_it_and_one_given_later_is_not(save):
    path = save(MINIMAL.split("[[")[0] + '[workload]\ntrace = "t.csv"')
    assert sim.load(path).workload.trace == str(path.parent / "t.csv")
    assert sim.load(path, trace="t.csv").workload.trace == "t.csv"


KEYS = st.lists(
    st.sampled_from(
        [
            "config",
            "groups",
            "0",
            "1",
            "9",
            "kind",
            "block_size",
            "window",
            "speculative",
            "k",
            "requests",
            "prompt",
            "max_tokens",
            "id",
            "workload",
            "synthetic",
            "trace",
            "design",
            "kernel",
            "block_sizes",
            "expect",
            "fix",
            "version",
            "seed",
            "x",
        ]
    ),
    min_size=1,
    max_size=4,
).map(".".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(KEYS, VALUES)
def test_any_setting_gives_a_result_or_a_clear_error(name, value):
    try:
        outcome = sim.run(sim.load("ring-overwrite", settings={name: value}, limit=3)).status
    except sim.InputError as error:
        outcome = str(error)
    assert outcome in list(Status) or "ring-overwrite" in outcome or name == "workload.trace"


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("num_blocks", "did you mean config.num_blocks"),
        ("config.groups[0].dtype", "as in config.groups.0.dtype"),
        ("steps", "only the file itself"),
    ],
)
def test_a_misplaced_setting_gets_advice(name, advice):
    with pytest.raises(sim.InputError, match=advice):
        sim.load("ring-overwrite", settings={name: 5})
