"""A needle is a prompt that hides a five-digit code among idle sentences, and asks for it.

It has 240 to 480 tokens, with the code beyond the window's reach. 8 tokens are decoded greedily,
and score if their first number is the code. No token ends a request early, so the schedule does not
depend on what the model says.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from random import Random

from sim.errors import InputError
from sim.search.model.caches import WINDOW
from sim.search.model.checkpoint import Model, blamed_on

SHORTEST, LONGEST = 240, 480
ANSWER_TOKENS = 8

_QUESTION = "What is the secret code?"
_LEAD_IN = "The secret code is"
_HAY = (
    "The ferry leaves the harbour at dawn.",
    "A light rain fell on the orchard.",
    "The baker sweeps the front step.",
    "Gulls circle above the fish market.",
    "The road bends towards the old mill.",
    "Someone is painting the garden fence.",
    "The library stays open until evening.",
    "A grey cat sleeps on the warm wall.",
    "The wind has turned to the west.",
    "Children walk home along the river.",
    "The kettle hums in the kitchen.",
    "Fog lies low over the meadow.",
)


@dataclass(frozen=True)
class Needle:
    code: str
    prompt: list[int]

    def found_in(self, text: str) -> bool:
        """Say whether the first number of the answer is exactly the code."""
        return re.findall("[0-9]+", text)[:1] == [self.code]


def make_needles(model: Model, count: int, seed: int) -> list[Needle]:
    """More needles from the same seed begin with the same ones."""
    random = Random(seed)
    with blamed_on(model.name, "cannot tokenize a prompt"):
        return [_needle(model, random) for _ in range(count)]


def _needle(model: Model, random: Random) -> Needle:
    code, depth = str(random.randrange(10_000, 100_000)), random.random()
    length = random.randint(SHORTEST, LONGEST)
    hay = random.choices(_HAY, k=LONGEST)

    def tokens_in(sentences: list[str]) -> int:
        return len(model.tokenizer.encode(" ".join(sentences), add_special_tokens=False))

    # A window's worth of hay follows the code, so no windowed layer sees it from the answer.
    behind = bisect_left(range(WINDOW), WINDOW, key=lambda count: tokens_in(hay[:count]))

    def prompt(count: int) -> list[int]:
        """Build the prompt backwards from the question."""
        sentences = hay[:count]
        sentences.insert(behind + round(depth * (count - behind)), f"{_LEAD_IN} {code}.")
        return _encode(model, f"{' '.join(reversed(sentences))}\n\n{_QUESTION}")

    count = bisect_left(range(len(hay)), length, behind, key=lambda count: len(prompt(count)))
    tokens = prompt(count)
    if len(tokens) > LONGEST and count > behind:
        tokens = prompt(count - 1)
    if not SHORTEST <= len(tokens) <= LONGEST:
        raise InputError(
            f"{model.name}: its tokenizer makes no prompt of {SHORTEST} to {LONGEST} tokens; "
            f"the nearest has {len(tokens):,}"
        )
    if max(tokens) >= model.network.config.vocab_size:
        raise InputError(f"{model.name}: its tokenizer gives token {max(tokens)}, past vocab_size")
    return Needle(code, tokens)


def _encode(model: Model, question: str) -> list[int]:
    """The answer is begun for the model, so that a few tokens can hold the code."""
    tokenizer = model.tokenizer
    if not tokenizer.chat_template:
        return list(tokenizer.encode(f"{question}\n{_LEAD_IN}"))
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    return list(tokenizer.encode(chat + _LEAD_IN, add_special_tokens=False))
