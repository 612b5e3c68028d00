"""The comparison with vLLM's planner can fail."""

import pytest

from tests.engines.vllm.planning.comparison import ask_kvsan, difference
from tests.engines.vllm.planning.configs import named, saved
from tests.engines.vllm.planning.vllm_planner import is_refusal


@pytest.mark.parametrize(
    ("error", "cause", "agrees"),
    [
        (ValueError("the block size is not supported"), None, True),
        (ModuleNotFoundError("torchvision"), None, False),
        (ValueError("no backend is valid"), ImportError("flashinfer"), False),
        (ValueError("Model architectures ['X'] failed to be inspected"), None, False),
        (KeyError("cuda"), None, False),
    ],
)
def test_only_a_refusal_of_vllms_own_agrees_with_one_of_kvsans(error, cause, agrees):
    error.__cause__ = cause
    theirs = {"error": str(error), "refusal": is_refusal(error)}
    assert (difference({"error": "refused"}, theirs) is None) == agrees


def test_any_changed_figure_is_a_difference(tmp_path):
    ours = ask_kvsan((saved(tmp_path, named("Llama")), "h100", ""), "0.33.0")
    group = ours["groups"][0] | {"backend": [ours["groups"][0]["backend"]]}
    theirs = ours | {"groups": [group]}
    assert difference(ours, theirs) is None
    changed = [theirs | {key: 1} for key in ("num_blocks", "token_capacity")]
    changed += [theirs | {"groups": [group | {key: [0]}]} for key in group]
    changed += [theirs | {"config": {key: "other"}} for key in ours["config"]]
    assert all(difference(ours, each) for each in changed)
