"""Run workloads on SGLang's scheduler under a plan's options, in ample pools and in tight ones."""

from collections.abc import Iterable, Iterator
from random import Random

from sim.caches.groups import Kind, ceil_div, round_up
from sim.config.load import parse
from sim.config.schema import Config
from sim.findings import FindingKind
from sim.search.check.stress import FEW_SEQUENCES, LONGEST, ON_A_GPU, Stress
from sim.search.check.workloads import Workload
from sim.search.choices import Choices
from sim.search.generate import APART
from sim.search.identities import draw_media
from sim.search.room import cut, end_of
from sim.search.runner import SGLANG, Options, Progress, observed_run
from sim.search.sglang_cases import draw_requests, marks_of, tokens_for
from sim.search.space import Document
from sim.status import Status, Unchecked

DRAWN, WITH_MEDIA = 8, 2
MOST_SEQUENCES = 256
MOST_TOKENS = 1 << 16
MOST_CHUNKS = 32
LONG_OUTPUT = 270
"""By default, SGLang frees windows every 128 tokens of output, and keeps a state every 256."""
STATES_A_REQUEST = 5


def stress(
    base: Document, has_media: bool, first: Iterable[Workload], progress: Progress | None
) -> Stress:
    """The work is fixed, so that every machine gives the same verdict."""
    scenario, done = parse(base), Stress()
    due = [
        *(one._replace(evicts=True, pools=1) for one in first),
        *workloads(scenario.config, bool(scenario.transfer)),
        *(_with_media(scenario.config, seed) for seed in range(WITH_MEDIA * has_media)),
    ]
    for number, workload in enumerate(due):
        if progress:
            progress(workload.name, number, len(due))
        requests = workload.requests
        least, ample = tokens_for(requests, scenario.config)[1], 2 * sum(map(end_of, requests))
        for tokens in (least + ample, *[least] * workload.evicts, *[ample // 4] * workload.pools):
            document = _sized(base | {"requests": requests}, max(least, tokens))
            _run(document, workload.name, done, is_tight=tokens < least + ample)
            if done.has_failed:
                return done
    return done


def workloads(config: Config, has_host: bool) -> Iterator[Workload]:
    due = _unfitted(config, has_host)
    return (one._replace(requests=within(one.requests, config)) for one in due)


def drawn(choose: Choices, config: Config, has_host: bool) -> list[Document]:
    return within(draw_requests(choose, config, marks_of(config), has_host), config)


def _with_media(config: Config, seed: int) -> Workload:
    choose = Choices.seeded(Random(seed))
    requests = drawn(choose, config, has_host=False)
    draw_media(choose, requests, longest=8)
    return Workload("media", requests, evicts=True)


def _unfitted(config: Config, has_host: bool) -> Iterator[Workload]:
    mark, budget = max(marks_of(config)), config.max_num_batched_tokens

    def request(owner: int, length: int, output: int, arrival: int = 0) -> Document:
        prompt = {"prompt": [[owner * APART, length]], "out_base": owner * APART + APART // 2}
        return prompt | {"max_tokens": output, "arrival": arrival}

    beside = [request(1, 3, 24), request(2, 2 * mark + 5, 4, 3), request(2, 2 * mark + 7, 2, 14)]
    yield Workload("a prefill beside a decode", beside, evicts=True)
    again = [request(1 + index % 3, 3 * mark + index % 3, 4, 12 * index) for index in range(9)]
    yield Workload("loads" if has_host else "eviction", again, evicts=True)
    for seed in range(DRAWN):
        requests = drawn(Choices.seeded(Random(seed)), config, has_host)
        yield Workload("shared prefixes, stops and aborts", requests, evicts=True)
    long = [request(1 + index, mark + index, LONG_OUTPUT) for index in range(3)]
    follow_up = request(1, mark, 2, 3 * LONG_OUTPUT)
    follow_up["prompt"].append([long[0]["out_base"], LONG_OUTPUT])
    yield Workload("long outputs", [*long, follow_up])
    output = max(64, 3 * (config.groups[0].block_size or 1))  # Admission reserves a page anyway.
    yield Workload("retraction", [request(1 + index, 2 + index, output) for index in range(12)], 1)
    if config.chunked_prefill:
        chunked = [request(1, 3, 12), request(2, 2 * budget + 5, 2, 1)]
        chunked += [request(3, 2 * budget, 2, 1) | {"abort_step": 4}, request(2, budget + 9, 2, 9)]
        yield Workload("chunked prefill", chunked)
    count = min(config.max_num_seqs + 1, MOST_SEQUENCES)
    batch = [request(1 + index, 2 + index % 3, 2 + index % 2) for index in range(count)]
    yield Workload(f"{count:,} requests at once", batch)
    length = min(_most_tokens(config), MOST_TOKENS, MOST_CHUNKS * budget)
    name = LONGEST if length == _most_tokens(config) else f"a request of {length:,} tokens"
    yield Workload(name, [request(1, length, 4)])


def sized_for(base: Document, requests: list[Document], spare: int | None = None) -> Document:
    """Return a scenario whose pool holds the longest request and so many tokens, or else ample."""
    least = tokens_for(requests, parse(base).config)[1]
    spare = 2 * sum(map(end_of, requests)) if spare is None else spare
    return _sized(base | {"requests": requests}, least + spare)


def _most_tokens(config: Config) -> int:
    """Return the longest request that the deployment's context and pool both take."""
    context, pool = tokens_for([{"prompt": [[1, 1]], "max_tokens": 1}], config)
    own = (config.num_blocks - 1) * (config.groups[0].block_size or 1)
    return max(2, min(config.max_model_len - context, own - pool))


def within(requests: list[Document], config: Config) -> list[Document]:
    """Cut each request to fit the deployment's context, and its pool."""
    most, kept = _most_tokens(config), []
    for one in requests:
        output = min(one["max_tokens"], most // 2)
        kept.append(one | {"prompt": cut(one["prompt"], most - output), "max_tokens": output})
    return kept


def _sized(document: Document, tokens: int) -> Document:
    """Give it a pool of so many tokens, and lower the limits that its requests cannot reach."""
    config, requests = parse(document).config, document["requests"]
    page, options = config.groups[0].block_size or 1, dict(config.engine_args or {})
    sequences = min(config.max_num_seqs, max(FEW_SEQUENCES, len(requests)))
    budget = min(config.max_num_batched_tokens, round_up(sum(map(end_of, requests)), page))
    if ratio := options.get("swa_full_tokens_ratio"):
        # SGLang does not start unless the window pool holds a window, however short the requests.
        window = max(marks_of(config))
        needed = max(min(tokens, budget + 2 * window), window) + 2 * page
        tokens = max(tokens, int(needed / ratio) + page)
    if any(group.kind == Kind.MAMBA for group in config.groups):
        states = options["max_mamba_cache_size"]
        options["max_mamba_cache_size"] = min(states, STATES_A_REQUEST * sequences)
    limits = {
        "num_blocks": min(config.num_blocks, 1 + ceil_div(tokens, page)),
        "max_model_len": min(config.max_model_len, tokens_for(requests, config)[0]),
        "max_num_seqs": sequences,
        "max_num_batched_tokens": budget,
        "engine_args": options,
    }
    return document | {"config": document["config"] | limits}


def _run(document: Document, name: str, done: Stress, is_tight: bool) -> None:
    """A tight pool stands for what a busy server has left, so it may be too small for a request."""
    result = observed_run(parse(document), None, Options(SGLANG, is_search=True))
    if result.status == Status.REFUSED or result.kinds == [FindingKind.STALL]:
        if is_tight:
            return
        if result.refusal:
            done.unchecked[
                Unchecked(f"this plan on a stand-in model: {result.refusal}", ON_A_GPU)
            ] = None
            return
    if result.findings or done.runs < 2:
        done.document, done.result, done.workload = document, result, name
    if not is_tight:
        done.unchecked |= dict.fromkeys(result.unchecked)
    done.runs, done.exercised[name] = done.runs + 1, None
    done.paths.update(result.paths)
