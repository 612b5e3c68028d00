"""The experiment serves the same needles from each of the four caches.

With seed 0, the unzeroed mixed cache finds 2 of 12 codes on SmolLM2-135M-Instruct, with a NaN in 11
requests and a finding in 8. On SmolLM2-360M-Instruct it finds 2 of 4. The other caches find all.
The runs take 128 and 104 CPU seconds with the torch reference, on one thread of a shared AMD EPYC
with torch 2.13 and transformers 5.27. The score depends on the schedule, and early requests escape
more often, since the pool starts as zeros.

Pretrained weights have run only on the torch reference, and only for `llama`. Each other model type
is held to transformers' logits with random weights. The Triton path has run on a tiny random model,
in the interpreter.
"""

from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any

from sim.result import FORMAT_VERSION, Result
from sim.search.model.caches import CACHES, WINDOW, Setup
from sim.search.model.checkpoint import Model, load_model
from sim.search.model.contagion import FirstNaN
from sim.search.model.needles import ANSWER_TOKENS, LONGEST, Needle, make_needles
from sim.search.model.serving import Completion, serve
from sim.search.runner import Progress


@dataclass(frozen=True, kw_only=True)
class Answer:
    request: str
    prompt_tokens: int
    code: str
    text: str
    """The model said this, up to its first stop token. It may hold any character."""
    found: bool
    nan: FirstNaN | None
    flagged: bool
    """The sanitizer has a finding for this request."""


@dataclass(frozen=True)
class Trial:
    """These are the answers from one cache."""

    setup: Setup
    answers: tuple[Answer, ...]
    sanitizer: Result

    @property
    def found(self) -> int:
        return sum(answer.found for answer in self.answers)

    @property
    def disagrees(self) -> bool:
        """Say whether a request met a NaN that was not foreseen, and that no other left."""
        met = [answer.nan for answer in self.answers if answer.nan]
        unexplained = any(not (nan.foreseen or nan.left_by) for nan in met)
        return unexplained and not self.sanitizer.stats.findings_omitted

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.setup.name,
            "zeroing": self.setup.zeroing,
            "score": self.found / len(self.answers),
            "disagrees": self.disagrees,
            "answers": list(map(asdict, self.answers)),
            "sanitizer": self.sanitizer.to_json(),
        }


@dataclass(frozen=True, kw_only=True)
class Retrieval:
    model: str
    device: str
    seed: int
    layers: int
    windowed_layers: int
    window: int
    caches: tuple[Trial, ...]

    def to_json(self) -> dict[str, Any]:
        caches = [trial.to_json() for trial in self.caches]
        return {"version": FORMAT_VERSION, **vars(self), "caches": caches}


def retrieve(
    name: str, count: int, seed: int, device: str, progress: Progress | None = None
) -> Retrieval:
    model = load_model(name, device, LONGEST + ANSWER_TOKENS)
    needles = make_needles(model, count, seed)
    return Retrieval(
        model=name,
        device=device,
        seed=seed,
        layers=model.shape.layers,
        windowed_layers=model.shape.windowed_layers,
        window=WINDOW,
        caches=tuple(run_trial(model, setup, needles, progress) for setup in CACHES),
    )


def run_trial(
    model: Model, setup: Setup, needles: list[Needle], progress: Progress | None = None
) -> Trial:
    def report(stage: str, done: int, total: int) -> None:
        if progress:
            progress(setup.name, done, total)

    report("requests", 0, len(needles))
    prompts = [needle.prompt for needle in needles]
    completions, result = serve(model, setup, prompts, ANSWER_TOKENS, progress=report)
    pairs = zip(needles, completions, strict=True)
    return Trial(setup, tuple(_answer(model, *pair, result) for pair in pairs), result)


def _answer(model: Model, needle: Needle, completion: Completion, result: Result) -> Answer:
    stops = model.stop_tokens
    said = takewhile(lambda token: token not in stops, completion.tokens[len(needle.prompt) :])
    text = model.tokenizer.decode(list(said))
    return Answer(
        request=completion.request,
        prompt_tokens=len(needle.prompt),
        code=needle.code,
        text=text,
        found=needle.found_in(text),
        nan=completion.nan,
        flagged=any(finding.request == completion.request for finding in result.findings),
    )
