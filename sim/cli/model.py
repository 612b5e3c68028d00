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

    MODEL is the Hugging Face id or the folder of a Llama-style model, by default
    HuggingFaceTB/SmolLM2-135M-Instruct. It needs the extra `model`.
    """
    device = choose_model_device(device)
    from sim.report.needles import retrieval_report  # These import torch and transformers.
    from sim.search.model.retrieval import retrieve

    with progress_bar() as progress:
        retrieval = retrieve(model, needles, seed, device, progress)
    report(as_json, retrieval.to_json(), retrieval_report(retrieval))
    return Exit.DISAGREE if any(trial.disagrees for trial in retrieval.caches) else Exit.OK
