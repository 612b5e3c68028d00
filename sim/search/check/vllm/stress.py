"""Run a plan's workloads on vLLM's scheduler and worker, in ample pools and in tight ones."""

from collections.abc import Iterable, Iterator

from sim.config.limits import MAX_BLOCKS
from sim.config.load import parse
from sim.config.overrides import assign
from sim.engines.step import Step
from sim.findings import FindingKind
from sim.search.check import workloads
from sim.search.check.stress import FEW_SEQUENCES, LONGEST, ON_A_GPU, Stress
from sim.search.check.vllm.translate import Translation
from sim.search.check.workloads import Workload
from sim.search.room import end_of, needs_of
from sim.search.runner import Progress, connector_of, watched_run
from sim.search.runner.real_worker import block_bytes, out_of_reach
from sim.search.space import Document
from sim.status import Unchecked

POOL_BYTES = 1 << 26


def stress(made: Translation, first: Iterable[Workload], progress: Progress | None) -> Stress:
    """The work is fixed, so that every machine gives the same verdict. It may raise `Refusal`."""
    scenario, done = parse(made.document), Stress()
    has_connector = bool(scenario.transfer or connector_of(made.engine))
    due = [
        *first,
        *workloads.workloads(scenario, made.features, has_connector),
        _longest(made),
        *workloads.last_workloads(scenario.config),
    ]
    for number, workload in enumerate(due):
        if progress:
            progress(workload.name, number, len(due))
        _squeeze(made, workload, done)
        if done.has_failed:
            break
    return done


def sized_for(base: Document, workload: Workload) -> Document:
    """Lower the limits that a workload cannot reach, since the worker's tables grow with them."""
    document, config = {**base, "requests": workload.requests}, base["config"]
    for key, value in workload.settings:
        document = assign(document, key, value)
    drafts = config.get("speculative", {}).get("k", 0)
    blocks = [group.get("block_size", 0) for group in config["groups"]]
    reach = max(map(end_of, workload.requests), default=0) + 4 * drafts + 2 * max(blocks) + 2
    reach = max(
        reach, config["long_prefill_token_threshold"], *(_span(one) for one in config["groups"])
    )
    limits = {
        "max_model_len": min(config["max_model_len"], reach),
        "max_num_seqs": min(config["max_num_seqs"], max(FEW_SEQUENCES, len(workload.requests))),
    }
    document["config"] = document["config"] | limits
    needs, fitting = needs_of(document), POOL_BYTES // block_bytes(parse(document))
    return with_pool(document, 1 + max(min(2 * sum(needs), fitting), 3 * max(needs, default=1)))


def with_pool(document: Document, blocks: int) -> Document:
    """Under CUDA graphs, vLLM wants a Mamba block for each sequence of a full batch."""
    config = document["config"]
    limits = {
        "num_blocks": min(blocks, MAX_BLOCKS),
        "max_num_seqs": min(config["max_num_seqs"], blocks),
    }
    return {**document, "config": config | limits}


def _span(group: Document) -> int:
    """vLLM takes a window that is as long as the model for full attention."""
    return 1 + int(group.get("window") or group.get("chunk") or 0)


def _longest(made: Translation) -> Workload:
    """It runs on the deployment's own pool, if that is tight, so a stall there is a fault."""
    config = parse(made.document).config
    length = min(config.max_model_len, workloads.most_tokens(config))
    while True:
        name = LONGEST if length == config.max_model_len else f"a request of {length:,} tokens"
        workload = Workload(name, workloads.longest(config, length))
        if length < 64 or not out_of_reach(parse(_on_own_pool(made, workload)), made.engine):
            return workload
        length //= 2


def _on_own_pool(made: Translation, workload: Workload) -> Document:
    document = sized_for(made.document, workload)
    own = made.document["config"]["num_blocks"]
    return with_pool(document, min(own, document["config"]["num_blocks"]))


def _squeeze(made: Translation, workload: Workload, done: Stress) -> None:
    is_own = workload.name == LONGEST
    document = _on_own_pool(made, workload) if is_own else sized_for(made.document, workload)
    if (
        workload.name == workloads.FULL_BATCH
    ):  # Those for which the pool has no room would only wait.
        room = (
            document["config"]["num_blocks"]
            // needs_of(document | {"requests": workload.requests[:1]})[0]
        )
        document["requests"] = workload.requests[: 2 * room]
    in_use = _run(document, made.engine, workload, done, may_stall=False)
    least = max(needs_of(document), default=0)
    for pool in (*_tight_pools(in_use, least, workload.pools), *[1 + least] * workload.evicts):
        if not done.has_failed:
            _run(with_pool(document, pool), made.engine, workload, done, may_stall=True)


def _tight_pools(in_use: list[int], least: int, count: int) -> Iterator[int]:
    """The null block is not counted in a step's use, so each of these is one block short of it."""
    short = sorted({blocks for blocks in in_use if blocks > 1})
    if len(short) > count:
        short = [blocks for blocks in short if blocks > least] or short[-1:]
        short = [short[place * len(short) // (count + 1)] for place in range(1, count + 1)]
    yield from dict.fromkeys(short)


def _run(
    document: Document, engine: str, workload: Workload, done: Stress, may_stall: bool
) -> list[int]:
    """Return how many blocks were in use at each step.

    A pool that `may_stall` stands for what a busy server has left, so a stall there is no fault.
    """
    steps, scenario = list[Step](), parse(document)
    if beyond := out_of_reach(scenario, engine):
        done.unchecked[Unchecked(f"{workload.name}: kvsan cannot run {beyond[0]}", ON_A_GPU)] = None
        return []
    result = watched_run(scenario, engine, steps.append)
    if (result.findings or done.runs < 2) and not (
        may_stall and result.kinds == [FindingKind.STALL]
    ):
        done.document, done.result, done.workload = document, result, workload.name
    done.runs += 1
    done.paths.update(result.paths)
    rows = max((len(step.rows) for step in steps), default=0)
    is_batch = workload.name == workloads.FULL_BATCH
    done.exercised[f"a batch of {rows:,}" if is_batch else workload.name] = None
    return [step.blocks_in_use for step in steps]
