import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sim.engines.vllm.planning.flags import parse_flags
from sim.engines.vllm.planning.grammar import SERVE_TABLE, rows_of, spellings
from sim.engines.vllm.planning.options import OPTIONS, SHORTHANDS, TABLES
from sim.engines.vllm.planning.unmodelled import _ON_TOP, _RESHAPING
from sim.engines.vllm.planning.versions import RELEASES

from sim.errors import InputError
from tests.engines.vllm.planning.lines import REJECTED, TAKEN
from tests.engines.vllm.planning.write_table import table_text

MEANT = {
    "--kv-cache-dtype": "fp8",
    "--tensor-parallel-size": 2,
    "--attention-backend": "flashinfer",
    "--enable-prefix-caching": False,
    "--speculative-config.method": "mtp",
    "--speculative-config.num_speculative_tokens": 3,
}
SPELLINGS = [
    """--kv-cache-dtype fp8 --tensor-parallel-size 2 --attention-backend FLASHINFER
    --no-enable-prefix-caching
    --speculative-config '{"method":"mtp","num_speculative_tokens":3}'""",
    """--kv_cache_dtype=fp8 -tp=2 -ac '{"backend": "flashinfer"}' --no_enable_prefix_caching
    --speculative-config.method qwen3_next_mtp --speculative_config.num_speculative_tokens=3""",
    """vllm serve org/model \\\n --kv-cache-dtype fp8 \\ --tensor-parallel 2 \\\r\n
    --attention-config.backend FLASHINFER --disable-prefix-caching
    --spec-method mtp --spec-tokens 3""",
    """python3 -m vllm.entrypoints.openai.api_server --model org/model --kv-cache-dtype auto
    -sc '{"method": "ngram", "model": "x"}' --kv-cache-dtype fp8 -tp 2 --enable-prefix-caching
    --attention-backend=FLASHINFER --no-enable-prefix-caching
    -sc '{"method": "mtp", "model": null, "num_speculative_tokens": 3}'""",
    """docker run --gpus all --name vllm -v ~/.cache:/root/.cache -p 8000:8000 \\
    vllm/vllm-openai:v0.33.0 org/model --kv-cache-dtype fp8 -tp 2 --attention-backend FLASHINFER
    --no-enable-prefix-caching --spec-method mtp --spec-tokens 3""",
    """$ nohup uv run --no-sync vllm serve org/model \u2013kv-cache-dtype fp8 -tp 2 -sc.method mtp
    --attention-backend FLASHINFER --no-enable-prefix-caching > log -sc.num-speculative-tokens 3
    2>&1 | tee -a log &""",
]
YAML = """model: org/model
kv_cache_dtype: fp8
tensor-parallel-size: 8
no-enable-prefix-caching: true
attention-config: {backend: FLASHINFER}
speculative-config:
  method: mtp
  num_speculative_tokens: 3
"""


def bomb(shape):
    levels = (f"a{n}: &a{n} " + shape.format(f"*a{n - 1}, " * 9) for n in range(1, 30))
    return "\n".join(["a0: &a0 {b: c}", *levels])


@pytest.mark.parametrize("line", SPELLINGS)
def test_every_spelling_means_the_same(line):
    for argv in (shlex.split(line), [line]):
        flags = parse_flags(argv)
        assert (flags.values, flags.gaps, flags.rejected) == (MEANT, [], {})
        assert flags.model == ("org/model" if "org/model" in line else None)


def test_a_pasted_script_may_have_comments():
    script = "#!/bin/sh\n# --block-size 8\nvllm serve m \\\n  -tp 2  # it's --dtype half\n"
    assert parse_flags([script]).values == {"--tensor-parallel-size": 2}


def test_the_command_line_overrides_a_config_file(tmp_path):
    (tmp_path / "serve.yaml").write_text(YAML + "api-key: s3cret\n")
    flags = parse_flags(["-tp", "2", "--config", str(tmp_path / "serve.yaml")])
    assert (flags.values, flags.rejected, flags.model) == (MEANT, {}, "org/model")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read the file"),
        ("api-key: [s3cret", "line 1, column 17: not valid YAML"),
        ("api-key: !!python/name:os.getcwd s3cret", "not valid YAML"),
        ("a:\n\tb: s3cret", "line 2, column 1: not valid YAML: found character"),
        ("--block-size 16", "expected lines such as"),
        (bomb("[{}]"), "its aliases expand"),
        (bomb("{{<<: [{}]}}"), "its aliases expand"),
        ("hf-overrides: &loop {a: *loop}", "an alias holds itself"),
        ("hf-overrides: {a: 2024-01-01}", "cannot be written as JSON"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, cause):
    if text:
        (tmp_path / "serve.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"serve\.yaml: .*{cause}") as error:
        parse_flags(["--config", str(tmp_path / "serve.yaml")])
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("launcher", "release", "value"),
    [
        ("vllm serve", "0.33.0", None),
        ("python -m vllm.entrypoints.openai.api_server", "0.27.0", None),
        ("python -m vllm.entrypoints.openai.api_server", "0.33.0", False),
    ],
)
def test_a_false_key_counts_only_where_vllm_reads_it(tmp_path, launcher, release, value):
    (tmp_path / "serve.yaml").write_text("enable-prefix-caching: false")
    flags = parse_flags([f"{launcher} --config {tmp_path}/serve.yaml"], release)
    assert (flags.get("--enable-prefix-caching"), bool(flags.notes)) == (value, value is None)


def test_dotted_keys_replace_json():
    flags = parse_flags(["-ac.indexer_kv_dtype", "fp8", "-ac", '{"backend": "FLASHINFER"}'])
    assert (list(flags.values), len(flags.notes)) == (["--attention-config.indexer_kv_dtype"], 1)


@pytest.mark.parametrize("line", SPELLINGS)
def test_one_key_can_be_changed_by_appending_words(line):
    flags, name = parse_flags([line]), "--speculative-config.num_speculative_tokens"
    changed = flags.then(flags.words_for(name, 2))
    assert (changed.values, changed.rejected) == (MEANT | {name: 2}, {})


def test_the_model_may_follow_a_switch():
    flags = parse_flags(["vllm serve --enforce-eager org/model -tp 2"])
    assert (flags.model, flags.rejected) == ("org/model", {})


@pytest.mark.parametrize(
    ("word", "tokens"),
    [
        ("128k", 128_000),
        ("32K", 32_768),
        ("25.6k", 25_600),
        ("1M", 1 << 20),
        ("-1", -1),
        ("auto", -1),
    ],
)
def test_sizes_are_read_as_vllm_reads_them(word, tokens):
    assert parse_flags(["--max-model-len", word]).get("--max-model-len") == tokens


def test_a_flag_can_be_dropped_replaced_and_spelled_again():
    flags = parse_flags([SPELLINGS[0], "--kv-cache-dtype-skip-layers", "0", "sliding_window"])
    assert flags.then(["-tp", "4"]).get("--tensor-parallel-size") == 4
    assert set(flags.values) - set(flags.without("--speculative-config").values) == set(
        list(MEANT)[-2:]
    )
    more = flags.then(["--hf-overrides.a.b", "1.5", "--prefix-cache-retention-interval", "None"])
    assert more.get("--hf-overrides") == {"a": {"b": 1.5}}
    assert parse_flags(more.argv).values == more.values


def test_no_secret_is_echoed():
    line = (
        "HF_TOKEN=s3cret vllm serve m --api-key -s3cret s3cret2 --hf_token=s3cret --api-keys s3cret"
    )
    flags = parse_flags(shlex.split(f"{line} --enforce-eager s3cret -cc s3cret"))
    assert (len(flags.rejected), "s3cret" in repr(flags)) == (3, False)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("line", TAKEN)
def test_what_vllm_takes_is_neither_rejected_nor_a_gap(line, release):
    flags = parse_flags(shlex.split(line), release)
    assert (flags.rejected, flags.gaps) == ({}, [])


AFTER_PARSING = {
    "--block-size 0": "must be at least 1",
    "--gpu-memory-utilization 90": "must be from 0 to 1",
    "--gpu-memory-utilization nan": "must be from 0 to 1",
    "--kv-cache-dtype FP8": "did you mean fp8?",
    "--attention-backend FLASHINFR": "did you mean FLASHINFER?",
    "--attention-backend FLASHINFER -ac.backend FLASHINFER": "not both",
    "-sc.method MTP": "did you mean mtp?",
    "-sc.num_speculative_token 3": "did you mean num_speculative_tokens?",
    "-sc [3]": "takes a JSON object",
    "kv-cache-dtype fp8": "takes one model",
}


@pytest.mark.parametrize(("line", "cause"), (REJECTED | AFTER_PARSING).items())
def test_what_vllm_rejects_is_named(line, cause):
    assert cause in parse_flags(shlex.split(line)).refusal


def test_the_tables_name_only_flags_that_a_release_has():
    known = [spelling for release in RELEASES for spelling in spellings(release).values()]
    real = {spelling.flag for spelling in known}
    real |= {f"{each.flag}.{key}" for each in known if each.flag in TABLES for key in each.words}
    assert {*OPTIONS, *SHORTHANDS, *_ON_TOP, *_RESHAPING} - real == set()


WORDS = [*OPTIONS, *SHORTHANDS, *TABLES, *_RESHAPING, "1", "auto", "{}", "[1]", "None", "$X"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS) | st.text()))
def test_any_words_are_read_or_are_bad_input(argv):
    try:
        flags = parse_flags(argv)
    except InputError:
        return
    assert all(reason.isprintable() for reason in flags.rejected.values())


def test_the_table_of_flags_is_as_its_generator_writes_it():
    assert SERVE_TABLE.read_text() == table_text({each: rows_of(each) for each in RELEASES})
