import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.core.errors import InputError
from sim.planning.flags import parse_flags
from sim.planning.options import ALIASES, OPTIONS, TABLES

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
    -sc.method qwen3_next_mtp --speculative_config.num_speculative_tokens=3""",
    """vllm serve org/model \\\n --kv-cache-dtype fp8 \\ --tensor-parallel 2 \\\r\n
    --attention-config.backend FLASHINFER --enable-prefix-caching=False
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
enable-prefix-caching: false
attention-config: {backend: FLASHINFER}
speculative-config:
  method: mtp
  num_speculative_tokens: 3
"""


@pytest.mark.parametrize("line", SPELLINGS)
def test_every_spelling_means_the_same(line):
    for argv in (shlex.split(line), [line]):
        flags = parse_flags(argv)
        assert (flags.values, flags.unmodelled) == (MEANT, ())
        assert flags.model == ("org/model" if "org/model" in line else None)


def test_a_pasted_script_may_have_comments():
    script = "#!/bin/sh\n# --block-size 8\nvllm serve m \\\n  -tp 2  # it's --dtype half\n"
    assert parse_flags([script]).values == {"--tensor-parallel-size": 2}


def test_the_command_line_overrides_a_config_file(tmp_path):
    (tmp_path / "serve.yaml").write_text(YAML + "api-key: s3cret\n")
    flags = parse_flags(["-tp", "2", "--config", str(tmp_path / "serve.yaml")])
    assert (flags.values, flags.unmodelled, flags.model) == (MEANT, ("--api-key",), "org/model")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read the file"),
        ("api-key: [s3cret", "line 1, column 17: not valid YAML"),
        ("api-key: !!python/name:os.getcwd s3cret", "not valid YAML"),
        ("a:\n\tb: s3cret", "line 2, column 1: not valid YAML: found character"),
        ("--block-size 16", "expected lines such as"),
        ("block-size: 0", "--block-size: expected a whole number"),
        ("hf-overrides: &loop {a: *loop}", "cannot be written as JSON"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, cause):
    if text:
        (tmp_path / "serve.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"serve\.yaml: .*{cause}") as error:
        parse_flags([f"--config={tmp_path / 'serve.yaml'}"])
    assert "s3cret" not in str(error.value)


def test_dotted_keys_beside_json_are_flagged():
    argv = ["-ac", '{"backend": "FLASHINFER"}'], ["-ac.indexer_kv_dtype", "fp8"]
    assert "vLLM drops the JSON" in parse_flags([*argv[0], *argv[1]]).not_checked[0]
    assert parse_flags(argv[0]).then(argv[1]).not_checked == []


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
    assert set(flags.values) - set(flags.without("-sc").values) == set(list(MEANT)[-2:])
    more = flags.then(["--hf-overrides.a.b 1.5 --prefix-cache-retention-interval None"])
    assert more.get("--hf-overrides") == {"a": {"b": 1.5}}
    assert parse_flags(more.argv) == more


def test_what_is_not_modelled_is_named_and_no_value_is_echoed():
    flags = parse_flags(
        shlex.split(
            """HF_TOKEN=s3cret vllm serve m --api-key -s3cret s3cret2 --hf_token=s3cret --port 80
            --kv-cache-dtpye fp8 -ep --seed -1 -ac.flash_attn_version 2
            -sc '{"method": "ngram", "num_speculative_token": 3}'"""
        )
    )
    assert [entry.replace(" is not modelled", "") for entry in flags.not_checked] == [
        "HF_TOKEN",
        "--api-key",
        "--hf-token",
        "--port",
        "--kv-cache-dtpye; did you mean --kv-cache-dtype?",
        "--enable-expert-parallel",
        "--seed",
        "--attention-config.flash_attn_version",
        "--speculative-config.num_speculative_token; "
        "did you mean --speculative-config.num_speculative_tokens?",
    ]
    assert "s3cret" not in repr(flags)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--block-size", "--block-size: expected one value, got 0"),
        ("--block-size 0", "--block-size: expected a whole number from 1"),
        ("--max-model-len 1.5K", "--max-model-len: expected a whole number"),
        ("--kv-cache-dtype fp9", "--kv-cache-dtype: 'fp9' is not a value"),
        ("--kv-cache-dtype turboquant_k8v4", "turboquant_k8v4 is not modelled"),
        ("--attention-backend FLASHINFR", "did you mean 'flashinfer'"),
        ("--gpu-memory-utilization 90", "expected a share"),
        ("--gpu-memory-utilization nan", "expected a share"),
        ("--async-scheduling maybe", "expected true or false"),
        ('-sc {"method": "mtp"}', "put JSON in single quotes"),
        ("-sc '{method: mtp}'", "--speculative-config: line 1, column 2: not valid JSON"),
        ("-sc [3]", "expected a JSON object"),
        ("""-sc '{"num_speculative_tokens": true}'""", "num_speculative_tokens: expected a whole"),
        ("kv-cache-dtype fp8", "2 other words come first"),
    ],
)
def test_a_malformed_value_is_bad_input(line, cause):
    with pytest.raises(InputError) as error:
        parse_flags(shlex.split(line))
    assert cause in str(error.value)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*OPTIONS, *ALIASES, *TABLES, "1", "auto", "{}"]) | st.text()))
def test_any_words_parse_or_are_bad_input(argv):
    try:
        flags = parse_flags(argv)
    except InputError:
        return
    assert len(flags.not_checked) == len(flags.unmodelled)
