"""Proofs: of a scenario within bounds, and of rings."""

from rich.console import Console

from sim.core.result import Result
from sim.report.console import print_command, print_field, print_table, styled
from sim.report.terminal import print_finding
from sim.report.words import counted
from sim.scenario.schema import RequestSpec, Scenario
from sim.search.prove import Proof
from sim.search.rings import RingAnswer, Widened


def print_proof(
    console: Console, scenario: Scenario, proof: Proof, failing: Result | None, replay: str | None
) -> None:
    if failing and proof.counterexample:
        print_finding(console, failing.findings[0])
        requests = [_request(*pair) for pair in enumerate(proof.counterexample.requests)]
        for number, line in enumerate(requests or ["it fails at start-up"]):
            print_field(console, "" if number else "shortest", styled(line))
        if replay:
            print_command(console, "replay", replay)
    else:
        title = f": {scenario.name} has no finding within these bounds"
        console.print(styled("proved", "bold green", title), end="\n\n")
    left_out = f"{counted(proof.too_large, 'workload')} with a request that cannot fit even alone"
    lines = [
        ("bounds", _bounds(scenario, proof)),
        ("searched", f"{counted(proof.workloads, 'workload')}, {counted(proof.runs, 'run')}"),
        ("left out", left_out if proof.too_large else ""),
        ("not checked", "; ".join(["aborts, stop tokens, other pool sizes", *proof.not_checked])),
    ]
    for label, value in lines:
        if value:
            print_field(console, label, styled(value))


def print_rings(console: Console, answers: list[RingAnswer]) -> None:
    heads = ["ratio", "drafts", "least safe", "as a multiple", "vLLM", "wasted"]
    heads += [f"widened on {one.block_size}" for one in answers[0].widened]
    rows = []
    for one in answers:
        counts = one.ratio, one.drafts, one.least_safe, one.least_safe_multiple
        cells = [*map(str, counts), _ring(one.vllm, one.vllm_safe), str(one.wasted)]
        rows.append([styled(cell) for cell in (*cells, *map(_widened, one.widened))])
    print_table(console, heads, rows)
    console.print()
    meaning = (
        "slots of a ring. Safe means that the worker and the sanitizer find nothing for any "
        "offset, number of drafts and acceptance, and so for any sequence of rows"
    )
    print_field(console, "note", styled(meaning), 6)


def _bounds(scenario: Scenario, proof: Proof) -> str:
    bounds, config, several = proof.bounds, scenario.config, proof.bounds.requests > 1
    parts = {
        f"up to {counted(bounds.requests, 'request')}": True,
        f"prompts of 1-{bounds.prompt:,} tokens": True,
        f"outputs of 1-{bounds.output:,}": True,
        f"arrivals in steps 0-{bounds.delay:,}": several,
        "every order of priority": several and config.policy == "priority",
        "prompts related and unrelated": several and config.prefix_caching,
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
