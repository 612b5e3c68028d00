"""This module words the proof of a scenario within bounds, and the proofs for rings."""

from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.report.console import BLANK, NOTE_WIDTH, Field, Report, listed, table, title, to_paste
from sim.report.facts import IF_UNCHECKED, counted
from sim.report.terminal import finding_report, status_title, unchecked_report
from sim.result import Result
from sim.search.prove import Proof
from sim.search.rings import RingAnswer
from sim.status import Status

_ONLY_ITS_OWN = "nothing fails within the bounds, but the scenario's own requests do: widen them"
_ABOUT_RINGS = (
    "All are slots. Wasted is what vLLM's rule asks beyond the least safe ring. Safe means "
    "that the worker and the sanitizer find nothing under any sequence of rows."
)


def proof_report(
    scenario: Scenario, proof: Proof, failing: Result | None, replay: str | None
) -> Report:
    if failing and (found := proof.counterexample):
        yield from finding_report(failing.findings[0])
        requests = [_request(*pair) for pair in enumerate(found.requests)]
        shortest = listed("shortest", requests or ["it fails at start-up"])
        yield from [("note", _ONLY_ITS_OWN)] if found.is_own else shortest
        if replay:
            yield to_paste("replay", replay)
    elif proof.unchecked:
        yield status_title(Status.UNCHECKED, IF_UNCHECKED)
        yield from unchecked_report(proof.unchecked)
    else:
        yield title("proved", "bold green", f": {scenario.name} has no finding within these bounds")
    for tier in proof.bounds:
        words = f"prompts of 1-{tier.prompt:,} tokens, outputs of 1-{tier.output:,}"
        words += f", arrivals in steps 0-{tier.delay:,}" if tier.requests > 1 else ""
        yield "bounds" * (tier.requests == 1), f"{counted(tier.requests, 'request')}: {words}"
    config = scenario.config
    choices = {
        "every order of priority": config.policy == "priority",
        "prompts related and unrelated": config.prefix_caching,
        f"every acceptance of {counted(config.max_drafts, 'draft')}": config.max_drafts,
    }
    yield "", ", ".join(choice for choice, applies in choices.items() if applies)
    yield "searched", f"{counted(proof.workloads, 'workload')}, {counted(proof.runs, 'run')}"
    left_out = f"{counted(proof.too_large, 'workload')} with a request that cannot fit even alone"
    yield "left out", left_out if proof.too_large else ""
    yield "not checked", "; ".join(proof.not_checked)


def rings_report(answers: list[RingAnswer]) -> Report:
    heads = ["ratio", "drafts", "least safe", "in whole groups", "vLLM", "wasted"]
    heads += [f"widened on {one.block_size}" for one in answers[0].widened]
    rows = []
    for one in answers:
        counts = one.ratio, one.drafts, one.least_safe, one.least_safe_multiple
        widened = (_ring(ring.capacity, ring.safe) for ring in one.widened)
        rows.append([*map(str, counts), _ring(one.vllm, one.vllm_safe), str(one.wasted), *widened])
    return [*table(heads, rows), BLANK, Field("note", _ABOUT_RINGS, NOTE_WIDTH)]


def _request(index: int, spec: RequestSpec) -> str:
    words = f"r{index}: prompt {spec.prompt_length}, output {spec.max_tokens}"
    words += f", arrives in step {spec.arrival}" if spec.arrival else ""
    words += f", priority {spec.priority}" if spec.priority else ""
    return words + (f", accepts {list(spec.accept)}" if spec.accept else "")


def _ring(capacity: int | None, safe: bool | None) -> str:
    return "none" if capacity is None else f"{capacity} {'safe' if safe else 'UNSAFE'}"
