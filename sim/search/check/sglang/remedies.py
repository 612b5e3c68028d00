"""List the changes of SGLang's flags that may mend a deployment."""

from collections.abc import Iterator

from sim.engines.sglang.planning.flags import only_serves, reaches_the_scheduler
from sim.search.check.deployment import Deployment, known_as
from sim.search.check.ranks import other_ranks
from sim.search.check.verdict import CheckResult, Remedy

_RANKS = "--tp-size", "--tp", "--tensor-parallel-size"
_WORTH_ADDING = "--disable-overlap-schedule", "--disable-radix-cache"


def changes(deployment: Deployment, verdict: CheckResult) -> Iterator[list[Remedy]]:
    answer = verdict.answer
    names = {flag.name: known_as(flag.name, answer) for flag in deployment.flags}
    options = {name: answer.flags[full].option for name, full in names.items() if full}
    if answer.refusal and answer.weight_bytes:
        yield other_ranks(deployment, _RANKS)
    for name, option in options.items():
        is_suspect = not only_serves(option) if answer.refusal else reaches_the_scheduler(option)
        if is_suspect and deployment.may_lose(name, answer):
            yield [Remedy(drop=name)]
    if not answer.refusal:
        yield from ([Remedy(add=(name,))] for name in _WORTH_ADDING if name not in names.values())
    elif not answer.weight_bytes:
        yield other_ranks(deployment, _RANKS)
