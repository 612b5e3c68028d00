"""The `review` command tells whether a change to an engine breaks its KV cache."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import IntRange
from click.core import ParameterSource

from sim.atomic import make_folder, require_folder
from sim.cache import cache_folder
from sim.cli import shared
from sim.cli.forms import command_to_share
from sim.cli.outputs import require_outputs, write_errors, writing
from sim.cli.search_forms import SearchForms, search_form_options
from sim.cli.shared import option
from sim.config.devices import DEVICES
from sim.engines.real.checkouts import Source, package_here
from sim.engines.real.project import Project
from sim.errors import InputError
from sim.report.console import progress_bar, to_paste
from sim.report.review import review_junit, review_markdown, review_report
from sim.search.review.reviewing import Request, Reviewer
from sim.search.review.sides import Named, merge_base, named, working_tree
from sim.search.runner import REAL_ENGINES, SGLANG, real_engine, with_connector

if TYPE_CHECKING:
    from sim.search.check.deployment import Deployment

DEFAULT_SECONDS = 240
_SERVE = "after the dashes"

real_engine_option = shared.choice("--engine", list(REAL_ENGINES), "Whose code the sides are.")


def engine_of_sides(engine: str, sides: Sequence[str]) -> str:
    """Unless --engine is given, a checkout of SGLang among the sides or around the user decides."""
    if click.get_current_context().get_parameter_source("engine") != ParameterSource.DEFAULT:
        return engine
    stands_in_one = package_here(real_engine(SGLANG).project)
    return SGLANG if stands_in_one else shared.engine_in(*sides) or engine


class _Review(click.Command):
    """This command keeps what follows two dashes apart from its own arguments."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        context.meta[_SERVE] = arguments[end + 1 :]
        return super().parse_args(context, arguments[:end])


@click.command(cls=_Review)
@click.argument("words", nargs=-1, metavar="[BASE [CHANGE]] [-- MODEL SERVE_FLAGS...]")
@real_engine_option
@option(
    "--seconds N",
    "How long both sides run. Fetching, copying and --html come on top.",
    shared.SECONDS,
    default=DEFAULT_SECONDS,
    show_default=True,
)
@option("--max-failures N", "Stop after N new faults.", IntRange(1))
@option("--seed N", "Another seed gives other cases.", int, default=0)
@shared.set_option
@shared.connector_option
@option("--corpus DIR", "Start from the cases and scenarios in this folder, and add to them.")
@option("--out DIR", "Where scenarios and tests go. The default is in kvsan's cache.")
@click.option(
    "--gpu", type=click.Choice(list(DEVICES), case_sensitive=False), help="The card for MODEL."
)
@option(
    "--trust-remote-code", "Let the engine run MODEL's own code, if its flags ask for that too."
)
@shared.jobs_option
@shared.json_option
@search_form_options
@option("--html FILE", "Also write a page with base and change side by side.")
@click.pass_context
def review(context: click.Context, /, words: tuple[str, ...], **options: Any) -> int:
    """Tell whether a change to an engine breaks its KV cache.

    BASE and CHANGE are each a release, a source folder, or a git revision of the checkout that you
    stand in. CHANGE is by default the working tree, and BASE its merge base with main. With MODEL
    and flags, only that deployment is judged. It exits 1 only for a new fault.
    """
    forms = SearchForms(options)
    if len(words) > 2 + bool(context.meta[_SERVE]):
        raise click.UsageError("give at most two sides; a model and its flags go after two dashes")
    options["engine"] = engine_of_sides(options["engine"], words[:2])
    deployment = _deployment([*words[2:], *context.meta[_SERVE]], options)
    name = deployment.engine if deployment else options["engine"]
    engine = with_connector(name, options["kv_transfer_config"])
    folder = Path(options["out"] or cache_folder("reviews"))
    require_folder(folder)
    make_folder(folder)
    require_outputs([forms.junit, options["html"]], [deployment.model] if deployment else [])
    request = Request(
        engine,
        *_sides(real_engine(engine).project, words[:2]),
        options["seconds"],
        folder,
        shared.program_as_run(),
        **{key: options[key] for key in ("seed", "jobs", "max_failures", "settings")},
        corpus=options["corpus"] and Path(options["corpus"]),
        deployment=deployment,
    )
    with ExitStack() as cleanup, progress_bar() as progress:
        done = (reviewer := Reviewer(request, cleanup, progress)).review()
        if options["html"] is not None:
            from sim.report.page.reviewed import write_page_of

            with writing():
                sides = None if done.interrupted else reviewer.sides
                write_page_of(done, sides, Path(options["html"]), command_to_share())
    write_errors().extend(done.write_errors)
    pages = [options["html"]] * (options["html"] is not None and not write_errors())
    forms.report(
        done.to_json(),
        [*review_report(done), *(to_paste("wrote", one) for one in pages)],
        lambda: review_markdown(done),
        lambda: review_junit(done),
    )
    return done.exit_status


def _sides(project: Project, words: tuple[str, ...]) -> tuple[tuple[Named, Named], tuple[str, str]]:
    found = [named(project, word) for word in words]
    if len(found) == 2:
        names = [
            os.path.abspath(word) if isinstance(one, Source) and not one.commit else word
            for one, word in zip(found, words, strict=True)
        ]
        return (found[0], found[1]), (names[0], names[1])
    tree = working_tree(project)
    base = found[0] if found else merge_base(tree.package)
    return (base, tree), (words[0] if words else "the merge base", "the working tree")


def _deployment(words: list[str], options: dict[str, Any]) -> "Deployment | None":
    if not words:
        if options["gpu"] or options["trust_remote_code"]:
            raise InputError("--gpu and --trust-remote-code need a model after two dashes")
        return None
    # A review of a change starts sooner without these.
    from sim.engines.planning.command_line import split_command
    from sim.search.check.pasted import read_pasted
    from sim.search.check.sglang.deployment import SglangDeployment
    from sim.search.check.vllm.deployment import VllmDeployment

    if options["settings"] or options["kv_transfer_config"] or options["corpus"]:
        raise InputError(
            "a deployment takes no --set, --corpus or --kv-transfer-config before the dashes"
        )
    if words[0].startswith("-"):
        raise InputError("the model comes first after the two dashes, and then its flags")
    command = split_command(words)
    if options["engine"] == SGLANG and command.launcher and not command.starts_sglang:
        raise InputError("--engine sglang does not go with a command that starts vLLM")
    is_sglang = options["engine"] == SGLANG or command.starts_sglang
    sides = (None, "the sides") if is_sglang else ("the sides", None)
    pasted = read_pasted(words[0], words[1:], *sides)
    return (SglangDeployment if is_sglang else VllmDeployment)(
        pasted.model, pasted.command, options["gpu"], None, options["trust_remote_code"]
    )
