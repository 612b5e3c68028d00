"""Whether a deployment fits its GPUs, by the planner's estimate, and on how many it would."""

from contextlib import suppress

from sim.check.deployment import Deployment
from sim.check.remedies import Remedy
from sim.core.errors import InputError, Refusal
from sim.planning.plan import Plan

MOST_RANKS = 64
_RANKS = "--tensor-parallel-size"
_SHORT_POOL = "by the estimate, vLLM would not start"


def memory_caveat(deployment: Deployment, plan: Plan) -> str | None:
    if not (shortage := _shortage(plan)):
        return None
    if ranks := _least_ranks(deployment):
        return f"{shortage}; the least that fits is {_RANKS} {ranks}, which needs its own check"
    return f"{shortage}; no {_RANKS} up to {MOST_RANKS} fits"


def _shortage(plan: Plan) -> str | None:
    if plan.pool_source == "minimum":
        return f"{_SHORT_POOL}: the weights leave no room for a cache on the {plan.device}"
    return next((note for note in plan.notes if note.startswith(_SHORT_POOL)), None)


def _least_ranks(deployment: Deployment) -> int | None:
    for ranks in range(deployment.flags.get(_RANKS, 1) + 1, MOST_RANKS + 1):
        with suppress(InputError, Refusal):
            plan = Remedy(add=(_RANKS, str(ranks))).applied(deployment).plan()
            if not plan.refusal and not _shortage(plan):
                return ranks
    return None
