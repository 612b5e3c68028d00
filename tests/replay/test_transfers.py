"""Loaded bytes come through the sender's pool, and a race is played in its harmful order."""

from random import Random

import pytest
import torch

import sim
from kvsan_kernels import transfer
from sim.config.load import parse
from sim.replay import recorder
from sim.replay.check import KernelCheck
from sim.replay.script import Probe
from sim.replay.stream import Stream, play
from sim.search.choices import Choices
from sim.search.generate import generate
from sim.search.space import Space
from sim.trace.events import Copy
from tests.support import full, mamba, ring, sliding


def check(name, fixed=False, **settings):
    return sim.run(sim.load(name, fixed=fixed, settings=settings), cross_check=True).cross_check


@pytest.fixture(params=["whole", "slices"])
def scope(request, monkeypatch, device):
    monkeypatch.setattr("sim.replay.trial.MAX_LAYER_SLICES", 0)
    if request.param == "slices":
        monkeypatch.setattr(
            recorder.Recorder, "_append", lambda self, _: setattr(self, "whole", None)
        )
    return request.param


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("zeroing-races-transfer", "the zeroing of step 1 lands in block 1 after r0's load"),
        ("zeroing-races-offload", "the zeroing of step 5 lands in block 1 after b's load"),
        ("freed-under-step-in-flight", "a's row of step 1 lands in block 2 after b's load"),
        ("abort-during-transfer", "a's load lands in block 1 after b's load"),
        ("window-freed-under-read", "a's row of step 1 reads block 1 after b's load lands"),
    ],
)
def test_a_race_is_confirmed_in_the_order_that_the_message_names(name, order):
    result = check(name)
    assert (result.verdict, result.message.startswith(f"if {order}, ")) == ("confirmed", True)


def test_the_harmful_order_may_be_the_order_of_issue():
    """The block is zeroed for its next owner in the step in which its store begins."""
    document = {
        "config": {"num_blocks": 3, "prefix_caching": True, "groups": [full()]},
        "transfer": {"source": "host"},
        "design": {"zeroing": "always", "release_in_transfer": "hold-destination"},
        "requests": [{"prompt": [[first, 5]], "max_tokens": 1} for first in (100, 500)],
    }
    result = sim.run(parse(document), cross_check=True).cross_check
    assert result.verdict == "confirmed"
    assert "r0's store reads block 1 after the zeroing of step 1 lands" in result.message
    assert "in the other order they are right" in result.message


@pytest.mark.parametrize("group", [mamba(), ring(4)])
def test_a_state_or_a_ring_is_a_victim_too(group):
    settings = {"config.groups": [group], "config.num_blocks": 2, "requests.1.prompt": [[500, 7]]}
    assert check("abort-during-transfer", **settings).verdict == "confirmed"


def test_two_loads_of_the_same_content_race_harmlessly():
    alike = {f"requests.{index}.prompt": [[100, 4]] for index in (0, 1)}
    result = check("abort-during-transfer", **alike, **{"config.num_blocks": 2})
    assert (result.verdict, "is right even if a's load" in result.message) == ("latent", True)


def test_a_load_that_fails_moves_nothing_to_race_with():
    result = check("abort-during-transfer", **{"requests.0.load_fails": True})
    assert (result.verdict, "moves nothing" in result.message) == ("latent", True)


def test_a_race_whose_order_of_issue_is_wrong_disagrees(monkeypatch):
    monkeypatch.setattr(transfer, "transfer_pages", lambda *given: None)
    result = check("zeroing-races-transfer")
    assert (result.verdict, "played in the order of issue" in result.message) == ("disagree", True)


@pytest.mark.parametrize("name", ["remote-pages-local-ratio", "zeroing-races-offload"])
def test_loaded_bytes_come_through_the_page_lists(name, scope, monkeypatch):
    result = check(name, fixed=True)
    assert (result.verdict, result.whole_run) == ("clean", scope == "whole")
    real = transfer.Pairs.of
    monkeypatch.setattr(transfer.Pairs, "of", lambda theirs, *rest: real([0] * len(theirs), *rest))
    assert check(name, fixed=True).verdict == "disagree"


def test_a_sender_whose_block_sizes_leave_its_pages_unequal(scope):
    document = {
        "config": {"num_blocks": 16, "groups": [full(4, "fp8"), sliding(2, 4), mamba(), ring(4)]},
        "transfer": {"source": "prefill", "block_size": 4},
        "kernel": {"loads": "exact"},
        "requests": [{"prompt": [[100, 8]], "max_tokens": 1}],
    }
    assert sim.run(parse(document), cross_check=True).cross_check.verdict == "clean"


def test_a_run_with_two_pools_is_not_streamed(monkeypatch, device):
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, 1 << 30)
    assert check("failed-load-counted").verdict == "confirmed"


@pytest.mark.parametrize(("source", "seed"), [("prefill", 1), ("host", 3)])
def test_a_slice_leaves_the_bytes_that_the_whole_run_left(source, seed, monkeypatch, device):
    space = Space({"transfer.source": source, "config.groups": [full(4, "fp8"), sliding(2, 4)]})
    kept = []
    monkeypatch.setitem(recorder.BUDGET_TILES, device, 10**9)
    monkeypatch.setattr(KernelCheck, "conclude", lambda *given: kept.append(given[0]) or given[1])
    sim.run(parse(generate(Choices.seeded(Random(seed)), space)), cross_check=True)
    run, flush, pools = kept[0]._recorder, Stream.flush, {}
    monkeypatch.setattr(Stream, "flush", lambda self: pools.update(self.pools) or flush(self))
    whole = [action for action in run.whole if not isinstance(action, Probe)]
    assert any(isinstance(action, Copy) for action in whole)
    for pool, pages in run.journal.pages.items():
        left = []
        for script in (whole, run.journal.rebuild(pool, pages)):
            play(script, run.shapes, run.launcher, seed)
            left.append(pools[pool][sorted(block for block, page in pages.items() if page)])
        assert torch.equal(*left)
