"""A Mamba state must have absorbed exactly the committed tokens."""

import json

import pytest

import sim
from tests.support import full, mamba, scenario

DRAFTS = {"k": 2, "accept": [1, 0, 2]}


@pytest.mark.parametrize("caching", [False, True])
@pytest.mark.parametrize("overlapping", [False, True])
def test_states_are_right_under_rejection(caching, overlapping):
    turns = [{"prompt": [[100, 13]], "max_tokens": 30, "arrival": at} for at in (0, 9)]
    options = {"prefix_caching": caching, "async_scheduling": overlapping}
    result = sim.run(scenario([full(), mamba()], turns, speculative=DRAFTS, **options))
    assert (result.status, result.not_checked) == ("clean", ())
    assert result.stats.drafts_rejected > 0
    assert result.stats.prefix_hit_tokens == 12 * caching


def test_too_few_scratch_blocks_for_the_drafts():
    built = scenario([mamba(speculative_blocks=1)], [(5, 9)], speculative=DRAFTS)
    (found,) = sim.run(built).findings
    assert (found.kind, found.step) == ("wild-write", 1)
    assert found.message == "r0 writes its state after 8 tokens past the end of its table"


def test_going_on_from_a_rejected_state(tmp_path):
    """The engine swaps two scratch blocks, so the next row starts from the wrong draft's state."""
    path = tmp_path / "out.json"
    sim.run(scenario([mamba()], [(5, 9)], speculative=DRAFTS), record=path)
    recording = json.loads(path.read_text())
    assert recording["steps"][2]["tables"]["r0"] == [[1, 2, 3]]
    recording["steps"][2]["tables"]["r0"] = [[2, 1, 3]]
    path.write_text(json.dumps(recording))
    (found,) = sim.audit(path).findings
    assert (found.kind, found.step, found.position) == ("wrong-read", 2, 5)
    assert found.message.endswith("holds r0's state after 7 tokens, rejected drafts among them")


def test_drafts_that_can_span_an_aligned_block_are_listed_as_not_checked():
    built = scenario([full(2), mamba()], [(5, 9)], speculative=DRAFTS, prefix_caching=True)
    assert "group 1's Mamba states" in sim.run(built).not_checked[0]


def test_a_mamba_group_switches_zeroing_on_but_its_own_pages_are_not_zeroed():
    stats = sim.run(scenario([full(), mamba()], [(8, 1)], design={"zeroing": "mamba"})).stats
    assert (stats.peak_blocks_used, stats.pages_zeroed) == (3, 2)


def test_what_the_built_in_scheduler_does_not_follow_is_not_guessed_at():
    with pytest.raises(sim.InputError, match="--engine vllm can run it"):
        sim.run(scenario([full(4), mamba(16)], [(8, 1)], prefix_caching=True))
    refused = sim.run(scenario([mamba(mode="none")], [(8, 1)], prefix_caching=True))
    assert "align" in refused.refusal
