"""A verdict and its remedies follow from what happened, and never from how a message puts it."""

from dataclasses import replace
from hashlib import sha256

import pytest

from sim.engines.vllm.planning import flags as planner_flags
from sim.errors import CannotCheck, Refusal
from sim.search.check import deployment, stress, verdict
from sim.status import Unchecked

MIXED = "--attention-backend FLASHINFER --kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 0 2"
CASES = [
    ("GptOss", MIXED, "--gpu b200 --vllm-version 0.26.0", "findings"),
    ("Llama", "--block-size 256", "--gpu b200 --vllm-version 0.27.0", "findings"),
    ("Llama", "--kv-cache-dtpye fp8", "", "refused"),
    ("Llama", "-tp 6", "", "refused"),
    ("Llama", "--num-gpu-blocks-override 100", "", "refused"),
    ("Qwen4Exp", "--spec-method mtp --spec-tokens 5", "--gpu h100", "refused"),
    ("Llama", "--enable-lora", "", "unchecked"),
    ("Llama", "--disable-sliding-window", "", "unchecked"),
    ("Llama", "--kv-cache-dtype fp8", "--gpu mi300", "clean"),
]


def reword(text):
    """Replace a message by its hash, unless that is done already."""
    if not text or text.startswith("#"):
        return text
    return f"#{sha256(text.encode()).hexdigest()}"


def reword_entry(entry):
    return Unchecked(reword(entry.what), reword(entry.advice))


def reword_plan(plan):
    lists = ("notes", "not_checked", "kernel_faults")
    return replace(
        plan,
        **{name: tuple(map(reword, getattr(plan, name))) for name in lists},
        refusal=reword(plan.refusal),
        unchecked=tuple(map(reword_entry, plan.unchecked)),
        shortage=plan.shortage and replace(plan.shortage, reason=reword(plan.shortage.reason)),
    )


def reword_flags(flags):
    return replace(
        flags,
        rejected={name: reword(why) for name, why in flags.rejected.items()},
        gaps=[replace(gap, entry=reword_entry(gap.entry)) for gap in flags.gaps],
    )


def reword_result(result):
    return replace(
        result,
        findings=tuple(replace(one, message=reword(one.message)) for one in result.findings),
        not_checked=tuple(map(reword, result.not_checked)),
        unchecked=tuple(map(reword_entry, result.unchecked)),
    )


def reworded(function, reword_answer):
    def wrapper(*arguments, **options):
        try:
            return reword_answer(function(*arguments, **options))
        except Refusal as refusal:
            raise Refusal(reword(str(refusal))) from None
        except CannotCheck as error:
            raise CannotCheck(
                reword(error.unchecked.what), reword(error.unchecked.advice)
            ) from None

    return wrapper


def decisions(status, told):
    kinds = [finding["kind"] for finding in told["findings"]]
    counts = [len(told[key]) for key in ("unchecked", "not_checked", "notes")]
    return status, told["status"], kinds, told["remedies"], told["runs"], counts


@pytest.mark.parametrize(("model", "flags", "options", "status"), CASES)
def test_rewording_every_message_changes_no_verdict_or_remedy(
    check, monkeypatch, model, flags, options, status
):
    before = check(model, flags, options)
    assert before[1]["status"] == status
    assert bool(before[1]["remedies"]) == (status in ("findings", "refused"))
    for module, name, reword_answer in [
        (planner_flags, "_read", reword_flags),
        (deployment, "plan", reword_plan),
        (deployment, "resolve", lambda layout: layout),
        (stress, "watched_run", reword_result),
        (verdict, "run", reword_result),
    ]:
        monkeypatch.setattr(module, name, reworded(getattr(module, name), reword_answer))
    after = check(model, flags, options)
    assert after != before
    assert decisions(*after) == decisions(*before)
