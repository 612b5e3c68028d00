"""What kvsan asks of SGLang, and what it reads from a pasted command, need no SGLang."""

import shlex

import pytest

from sim.cli.shared import engine_in
from sim.engines.planning.command_line import without_secrets
from sim.engines.sglang.plan import plan_engine
from sim.engines.sglang.planning.flags import is_accounted_for
from sim.errors import CannotCheck, InputError
from sim.search.check.pasted import read_pasted
from sim.search.check.sglang.deployment import SglangDeployment
from sim.search.runner import SGLANG, Options, observed_run
from tests.support import command, full, mamba, ring, scenario, sliding


@pytest.mark.parametrize(
    ("groups", "keys", "named"),
    [
        ([full()], {"watermark": 0.1}, "config.watermark"),
        ([full()], {"engine_args": {"enable_lmcache": True}}, "engine_args.enable_lmcache"),
        ([full()], {"kernel": {"loads": "tile"}}, "kernel.loads"),
        ([full(), ring()], {}, "ring"),
        ([full(), sliding(), mamba()], {}, "config.groups"),
        ([full(), sliding(8)], {}, "config.groups.1.block_size"),
        ([full(), sliding(dtype="fp8")], {}, "config.groups.1.dtype"),
    ],
)
def test_a_setting_without_a_counterpart_is_unchecked_by_name(groups, keys, named):
    with pytest.raises(CannotCheck, match=named):
        observed_run(scenario(groups, [(4, 2)], **keys), None, Options(SGLANG))


def test_a_misspelt_option_is_matched():
    misspelt = scenario([full()], [(4, 2)], engine_args={"schedule_polcy": "lpm"})
    with pytest.raises(CannotCheck) as raised:
        observed_run(misspelt, None, Options(SGLANG))
    assert raised.value.unchecked.advice == "did you mean schedule_policy?"


def test_a_checkout_of_sglang_chooses_the_engine(tmp_path):
    (package := tmp_path / "python" / "sglang").mkdir(parents=True)
    (package / "__init__.py").touch()
    assert (engine_in(str(tmp_path)), engine_in("nowhere")) == (SGLANG, None)
    assert "holds no python/sglang/__init__.py" in command(f"review {tmp_path} /").err


def test_the_pool_leaves_out_the_null_block():
    flags = " ".join(plan_engine(scenario([full(4)], num_blocks=9)).flags)
    assert "--page-size 4 --max-total-tokens 32 " in flags


@pytest.mark.parametrize(
    ("line", "release"),
    [
        ("SGLANG_X=1 python3 -m sglang.launch_server \\\n --model-path m --tp 2 > log &", None),
        ("SGLANG_X=1 /opt/bin/sglang serve --model-path m --tp 2", None),
        (
            "pip install sglang[all]==0.5.20 && SGLANG_X=1 sglang serve --model-path m --tp 2",
            "0.5.20",
        ),
        (
            "docker run -e SGLANG_X=1 lmsysorg/sglang:v0.5.22-cu130 "
            "sglang serve --model-path m --tp 2",
            "0.5.22",
        ),
    ],
)
def test_a_pasted_command_gives_its_words_variables_and_release(line, release):
    whole = read_pasted(line, (), None)
    assert (whole.engine, whole.model, whole.version) == (SGLANG, None, release)
    assert whole.command.words == shlex.split("--model-path m --tp 2")
    assert whole.command.variables == {"SGLANG_X": "1"}


def test_flags_alone_are_sglangs_only_if_its_version_is_given():
    engines = [read_pasted("a/b", ["--tp", "2"], None, one).engine for one in ("1.0.1", None)]
    assert engines == [SGLANG, "vllm"]
    assert read_pasted("sglang", ["serve", "m"], None).command.words == ["m"]
    with pytest.raises(InputError, match="--vllm-version has no use"):
        read_pasted("sglang serve m", (), "0.36.0")


def test_only_the_variables_that_steer_sglang_are_followed():
    pasted = read_pasted("SGLANG_A=1 SGLANG_CACHE_DIR=/x SGLANG_B=$B C=1 sglang serve m", (), None)
    assert SglangDeployment(None, pasted.command, None, None).variables == {"SGLANG_A": "1"}


@pytest.mark.parametrize(
    "option",
    [
        *("enable_lora", "pp_size", "dcp_size", "disaggregation_mode", "hicache_storage_backend"),
        *("enable_unified_memory", "enable_two_batch_overlap", "strip_thinking_cache", "a_new_one"),
        *("radix_cache_backend", "enable_streaming_session", "enable_deterministic_inference"),
    ],
)
def test_an_option_that_may_move_slots_is_not_passed_over(option):
    assert not is_accounted_for(option)


@pytest.mark.parametrize("flag", ["--admin-api-key", "--ssl-keyfile-password", "--watermark-key"])
def test_sglangs_secrets_are_hidden(flag):
    assert (
        without_secrets(f"sglang serve m {flag} s3 --tp 2") == f"sglang serve m {flag} *** --tp 2"
    )
