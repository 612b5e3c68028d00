"""These parts of a pasted command are read without vLLM."""

import shlex

import pytest

from sim.engines.planning.command_line import unseen_parts, without_secrets
from sim.errors import CannotCheck
from sim.search.check.pasted import read_pasted
from tests.support import command

IMAGE = "vllm/vllm-openai:v0.33.0"


@pytest.mark.parametrize(
    "line",
    [
        "VLLM_X=1 vllm serve m \\\n --dtype half \\\r\n -tp 2",
        "#!/bin/sh\n# --block-size 8\nVLLM_X=1 vllm serve m --dtype half -tp 2  # it's -tp 4\n",
        f"docker run --gpus all --name vllm -e VLLM_X=1 -p 80:80 {IMAGE} m --dtype half -tp 2",
        "$ VLLM_X=1 nohup uv run vllm serve m \u2013dtype half > log -tp 2 2>&1 | tee -a log &",
    ],
)
def test_the_words_and_the_variables_are_found(line):
    found = read_pasted(line, (), None).command
    assert (found.words, found.variables) == (shlex.split("m --dtype half -tp 2"), {"VLLM_X": "1"})


@pytest.mark.parametrize(
    ("line", "release"),
    [
        ("pip install vllm==0.26.0 && vllm serve m", "0.26.0"),
        ("uv run --with=vllm[audio]==0.27.0 vllm serve m", "0.27.0"),
        ("uvx vllm@0.26.0 serve m", "0.26.0"),
        ("pip install ray && vllm serve m", None),
        (f"docker pull {IMAGE} && docker run -e HF_TOKEN -p $PORT:80 {IMAGE} m", "0.33.0"),
        ("docker run -v vllm:cache vllm/vllm-openai:v0.27.1-cu130 m", "0.27.1"),
    ],
)
def test_a_command_may_name_its_release_and_the_option_overrides_it(line, release):
    assert [read_pasted(line, (), given).version for given in (None, "0.35.0")] == [
        release,
        "0.35.0",
    ]
    assert not [*unseen_parts(read_pasted(line, (), None).command)]


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("vllm serve m --scheduling-policy priority & vllm serve m", "several servers"),
        ("vllm serve m\npython -m vllm.entrypoints.api_server --model m", "several servers"),
        (f"docker run -d {IMAGE} m\ndocker run {IMAGE} m", "several servers"),
        ("vllm serve m & sh -c 'vllm serve m --tp 2'", "several servers"),
        ("sglang serve m & vllm serve m", "several servers"),
        ("docker run lmsysorg/sglang:latest sglang serve m", "latest"),
        ("docker run lmsysorg/sglang:v1.0.1 --model-path m", "no server is found"),
        ("pip install 'sglang[all]' && sglang serve m", "without a pin"),
        ("pip install -U vllm && vllm serve m", "without a pin"),
        ("pip install -r requirements.txt; vllm serve m", "without a pin"),
        ("docker run vllm/vllm-openai:latest m", "latest"),
        ("docker run nvcr.io/nvidia/vllm:26.01-py3 vllm serve m", "26.01"),
    ],
)
def test_a_command_whose_server_is_not_known_is_unchecked(line, what):
    with pytest.raises(CannotCheck, match=what):
        read_pasted(line, (), None)


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ('vllm serve m --api-key k "$@"', "the shell"),
        ("source prod.env && vllm serve m", "a file or a script"),
        ("env $(cat prod.env) vllm serve m", "the shell"),
        (f"docker run --rm $OPTIONS {IMAGE} m", "the shell"),
        (f"docker run --env-file prod.env {IMAGE} m", "a file or a script"),
    ],
)
def test_what_may_add_flags_unseen_is_named(line, what):
    assert what in next(unseen_parts(read_pasted(line, (), None).command)).what


def test_no_secret_is_repeated():
    line = "HF_TOKEN=s3cret vllm serve m --api-key s3cret s3cret2 --hf_token=s3cret --seed 1"
    assert (
        without_secrets(line) == "HF_TOKEN=*** vllm serve m --api-key *** --hf_token=*** --seed 1"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("docs/guides/hybrid.json --kv-cache-dtype fp8", "those go after two dashes"),
        ("docs/guides/hybrid.json -- --gpu h100", "goes before the two dashes"),
        ("no/such/config.json --vllm-version 0.98.0", "no such file or folder"),
        ("docs/guides/hybrid.json --save docs/guides/hybrid.json", "reads that file"),
    ],
)
def test_bad_input_is_told_of_before_any_release_is_fetched(arguments, cause):
    ran = command(f"check {arguments}")
    assert (ran.status, cause in ran.err) == (2, True)


def test_sglangs_router_is_not_taken_for_a_model():
    with pytest.raises(CannotCheck, match="router"):
        read_pasted("python -m sglang_router.launch_server --model-path a/b --dp 2", (), None)
