"""Print the proof of a scenario within bounds, and the proofs for rings."""

from rich.console import Console

from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.report.console import print_command, print_field, print_table, styled
from sim.report.terminal import print_finding, print_unchecked
from sim.report.words import counted
from sim.result import Result
from sim.search.bounds import Bounds
from sim.search.prove import Proof
from sim.search.rings import RingAnswer, Widened


def print_proof(
    console: Console, scenario: Scenario, proof: Proof, failing: Result | None, replay: str | None
) -> None:
    if failing and proof.counterexample:
        print_finding(console, failing.findings[0])
        requests = [_request(*pair) for pair in enumerate(proof.counterexample.requests)]
        if proof.counterexample.is_own:
            own = "nothing fails within the bounds, but the scenario's own requests do: widen them"
            print_field(console, "note", styled(own))
            requests = []
        elif not requests:
            requests = ["it fails at start-up"]
        for number, line in enumerate(requests):
            print_field(console, "" if number else "shortest", styled(line))
        if replay:
            print_command(console, "replay", replay)
    elif proof.unchecked:
        print_unchecked(console, proof.unchecked, headline=True)
    else:
        title = f": {scenario.name} has no finding within these bounds"
        console.print(styled("proved", "bold green", title), end="\n\n")
    left_out = f"{counted(proof.too_large, 'workload')} with a request that cannot fit even alone"
    lines = [
        *(("bounds" * (tier.requests == 1), _bounds(tier)) for tier in proof.bounds),
        ("", _choices(scenario)),
        ("searched", f"{counted(proof.workloads, 'workload')}, {counted(proof.runs, 'run')}"),
        ("left out", left_out if proof.too_large else ""),
        ("not checked", "; ".join(proof.not_checked)),
    ]
    for label, value in lines:
        if value:
            print_field(console, label, styled(value))


def print_rings(console: Console, answers: list[RingAnswer]) -> None:
    heads = ["ratio", "drafts", "least safe", "in whole groups", "vLLM", "wasted"]
    heads += [f"widened on {one.block_size}" for one in answers[0].widened]
    rows = []
    for one in answers:
        counts = one.ratio, one.drafts, one.least_safe, one.least_safe_multiple
        cells = [*map(str, counts), _ring(one.vllm, one.vllm_safe), str(one.wasted)]
        rows.append([styled(cell) for cell in (*cells, *map(_widened, one.widened))])
    print_table(console, heads, rows)
    console.print()
    meaning = (
        "All are slots. Wasted is what vLLM's rule asks beyond the least safe ring. Safe means "
        "that the worker and the sanitizer find nothing under any sequence of rows."
    )
    print_field(console, "note", styled(meaning), 6)


def _bounds(tier: Bounds) -> str:
    words = f"prompts of 1-{tier.prompt:,} tokens, outputs of 1-{tier.output:,}"
    arrivals = f", arrivals in steps 0-{tier.delay:,}" if tier.requests > 1 else ""
    return f"{counted(tier.requests, 'request')}: {words}{arrivals}"


def _choices(scenario: Scenario) -> str:
    config = scenario.config
    parts = {
        "every order of priority": config.policy == "priority",
        "prompts related and unrelated": config.prefix_caching,
        f"every acceptance of {counted(config.max_drafts, 'draft')}": config.max_drafts,
    }
    return ", ".join(part for part, applies in parts.items() if applies)


def _request(index: int, spec: RequestSpec) -> str:
    words = f"r{index}: prompt {spec.prompt_length}, output {spec.max_tokens}"
    words += f", arrives in step {spec.arrival}" if spec.arrival else ""
    words += f", priority {spec.priority}" if spec.priority else ""
    return words + (f", accepts {list(spec.accept)}" if spec.accept else "")


def _widened(ring: Widened) -> str:
    return "none" if ring.capacity is None else _ring(ring.capacity, bool(ring.safe))


def _ring(capacity: int, safe: bool) -> str:
    return f"{capacity} {'safe' if safe else 'UNSAFE'}"
