"""A mistake in the command is named before any engine starts."""

import pytest

from tests.support import command


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "is in no checkout of vLLM"),
        ("0.35.0 nonesuch", "is no release such as"),
        ("0.34.0 0.35.0 0.36.0", "at most two sides"),
        ("0.35.0 0.36.0 --gpu h100", "need a model after two dashes"),
        ("0.35.0 0.36.0 -- --block-size 16", "the model comes first"),
        ("0.5.23 1.0.1 --engine sglang -- vllm serve model.json", "a command that starts vLLM"),
        ("0.35.0 0.36.0 --json --format markdown", "not both"),
        ("0.35.0 0.36.0 --html nowhere/page.html", "nowhere"),
    ],
)
def test_a_mistake_is_named(words, cause):
    done = command(f"review {words}")
    assert (done.status, cause in done.err + done.out) == (2, True), done
