"""The `needle` command shows the stale-page fault on a real model."""

import click
from click import IntRange

from sim.cli.shared import choice, json_option, option, report
from sim.report.console import progress_bar
from sim.search.model.device import DEVICES, choose_model_device
from sim.status import Exit

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_NEEDLES = 200


@click.command()
@click.argument("model", default=DEFAULT_MODEL)
@option(
    "--needles N",
    "How many prompts each cache serves.",
    IntRange(1, MAX_NEEDLES),
    default=12,
    show_default=True,
)
@option("--seed N", "Seed the prompts.", IntRange(0), default=0)
@choice(
    "--device",
    ["auto", *DEVICES],
    "cpu attends with the torch reference, the others with Triton. auto prefers a GPU.",
)
@json_option
def needle(model: str, needles: int, seed: int, device: str, as_json: bool) -> int:
    """Show the stale-page fault on a real MODEL: needle retrieval under four caches.

    MODEL is a Hugging Face id or a folder, by default HuggingFaceTB/SmolLM2-135M-Instruct, which is
    a download of 260 MiB. It needs the extra `model`. Its model_type must be llama, granite,
    mistral, olmo2, qwen2, qwen3 or smollm3. It must reach 488 positions with no shorter window of
    its own, and have unquantised safetensors that fit in memory as fp32. A model's own code is
    never run, so one with auto_map is refused.

    A low bf16 score says only that the model cannot retrieve under a window that it was not trained
    for. The exit status is 0 whatever the scores, 2 for a model that cannot be run, and 3 for a NaN
    that nothing explains.

    --json gives model, device, seed, layers, windowed_layers, window and caches. A cache has name,
    zeroing, score, disagrees, answers, and the result of its run as sanitizer. An answer has
    request, prompt_tokens, code, text, found, flagged (it has a finding) and nan. That is null, or
    has the step, layer, group and block of the first NaN, foreseen and left_by.
    """
    device = choose_model_device(device)
    from sim.report.needles import retrieval_report  # These import torch and transformers.
    from sim.search.model.retrieval import retrieve

    with progress_bar() as progress:
        retrieval = retrieve(model, needles, seed, device, progress)
    report(as_json, retrieval.to_json(), retrieval_report(retrieval))
    return Exit.DISAGREE if any(trial.disagrees for trial in retrieval.caches) else Exit.OK
