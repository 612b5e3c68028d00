"""On a GPU, a whole run is replayed as it goes. Here the interpreter does so too."""

import json
from collections import Counter
from random import Random

import pytest
import torch
from msgspec.structs import replace

import sim
from kvsan_kernels import attention, mamba, ring, state, write, zero
from sim.caches.groups import FullAttention
from sim.replay import dense, recorder, schedule, stream, truth
from sim.replay.check import KernelCheck
from sim.replay.launcher import Launcher
from sim.replay.script import Piece, Probe
from sim.replay.shapes import shapes_of
from sim.replay.stream import play
from sim.trace.request import Request
from sim.trace.tokens import Tokens, stable_hash
from tests.cases import random_scenario
from tests.replay.planting import hide
from tests.support import ROOT, full, scenario, sliding

COPIES = ROOT / "tests/data/recordings/extra/mamba-partial-hit-copies.json"


@pytest.fixture(autouse=True)
def streamed(monkeypatch, device):
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, 1 << 30)


def check(name, **options):
    return sim.run(sim.load(name, **options), cross_check=True).cross_check


def splitmix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def test_content_is_bit_for_bit_the_same_on_the_host_and_the_device(device):
    request = Request("r", 3, 0, Tokens([(5, 40), (900, 30)], out_base=7), 70, max_tokens=9)
    spans = [(request, 0, 75, 72), (request, 38, 41, 41), (request, 73, 74, 2)]
    (shape,) = shapes_of({"": [FullAttention(block_size=4, kernel_block_size=4, dtype="bf16")]})[""]
    on_host = torch.cat([truth.Truth(shape, 0, "cpu").ids([span]) for span in spans])
    ids = truth.Truth(shape, 0, "cuda" if device == "cuda" else "cpu").ids(spans)
    assert torch.equal(ids.cpu(), on_host)
    made = truth.vectors(ids, 1000, 4, 2).cpu()
    assert torch.equal(made, truth.vectors(on_host, 1000, 4, 2))
    seed = splitmix(int(on_host[-1]) ^ stable_hash(4, 2))
    draws = [splitmix((seed + n * 0x9E3779B97F4A7C15) % 2**64) for n in range(1, 1001)]
    sums = [sum(draw >> shift & 0xFFFF for shift in (0, 16, 32, 48)) for draw in draws]
    assert torch.equal(made[-1], (torch.tensor(sums) - 131070) / torch.tensor([37837.0]))


def both_ways(built, monkeypatch, most_actions):
    """Return the outcome of each read in batches, and with one action played at a time."""
    actions, checks = [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KernelCheck, "conclude", lambda *given: checks.append(given[0]) or given[1])
        patch.setattr(stream.Stream, "add", lambda self, action: actions.append(action) or [])
        sim.run(built, cross_check=True, keep_going=True)
    kept = checks[0]._recorder

    def outcomes():
        played = play(actions[:most_actions], kept.shapes, kept.launcher, kept.seed)
        return Counter(
            (id(probe), one.outputs, one.nonfinite, one.wrong > 0, one.refusal)
            for probe, one in played
        )

    batched = outcomes()
    monkeypatch.setattr(stream, "WINDOW_ELEMENTS", 0)
    return batched, outcomes()


@pytest.mark.parametrize("seed", range(4))
def test_each_read_comes_out_as_when_it_is_played_alone(seed):
    rng = Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "WINDOW_ELEMENTS", rng.choice([20_000, 1 << 27]))
        room = rng.choice([500, 1 << 26])
        patch.setattr(dense, "ELEMENTS_AT_ONCE", {"cpu": room, "cuda": room})
        batched, plain = both_ways(random_scenario(rng), patch, most_actions=40)
    assert batched == plain


@pytest.mark.parametrize("name", ["stale-page-reuse", "ring-overwrite"])
def test_faulty_reads_come_out_as_when_they_are_played_alone(name, monkeypatch):
    batched, plain = both_ways(sim.load(name), monkeypatch, most_actions=30)
    assert batched == plain
    assert any(nonfinite or wrong for _, _, nonfinite, wrong, _ in batched)


@pytest.mark.parametrize("name", ["stale-page-reuse", "ring-overwrite"])
@pytest.mark.parametrize(("fixed", "verdict"), [(False, "confirmed"), (True, "clean")])
def test_the_verdicts_are_the_same(name, fixed, verdict):
    result = check(name, fixed=fixed)
    assert (result.verdict, result.whole_run) == (verdict, True)


def test_more_requests_take_more_reads_and_no_more_launches(monkeypatch):
    monkeypatch.setattr("sim.replay.trial.MAX_LAYER_SLICES", 0)
    groups = [full(), sliding(), {"kind": "ring", "compress_ratio": 2}, {"kind": "mamba"}]
    one, six = (
        sim.run(scenario(groups, [(6, 3)] * count), cross_check=True).cross_check
        for count in (1, 6)
    )
    assert (six.verdict, six.reads, six.launches) == ("clean", 6 * one.reads, one.launches)


def test_a_pool_that_does_not_fit_is_not_called_whole(monkeypatch, device):
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, 1000)
    monkeypatch.setitem(recorder.BUDGET_TILES, device, 20)
    result = check("stale-page-reuse", fixed=True)
    assert (result.verdict, result.whole_run) == ("clean", False)


BREAKAGES = {
    "attention ignores the window": (
        attention,
        "launch",
        lambda real: lambda *args, **constants: real(*args, **{**constants, "WINDOW": 0}),
    ),
    "the write swaps K and V": (
        write,
        "write_kv",
        lambda real: lambda cache, key, value, *rest: real(cache, value, key, *rest),
    ),
    "zeroing does nothing": (zero, "zero_pages", lambda real: lambda pool, blocks: None),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_defect_disagrees(breakage, monkeypatch):
    owner, name, broken = BREAKAGES[breakage]
    monkeypatch.setattr("sim.replay.trial.MAX_LAYER_SLICES", 0)  # The stream alone judges.
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    result = check("stale-page-reuse", fixed=True)
    assert (result.verdict, result.whole_run) == ("disagree", True)


def test_a_blinded_sanitizer_disagrees(monkeypatch):
    hide(monkeypatch)
    result = check("stale-page-reuse")
    assert (result.verdict, result.whole_run) == ("disagree", True)


@pytest.mark.parametrize("waits_for", ["nothing", "writes"])
def test_a_recycled_page_must_wait_for_its_last_read(waits_for, monkeypatch):
    built = scenario([sliding(2, 6)], [(2, 12)], num_blocks=6)
    book = schedule.Schedule._book

    def too_soon(self, turn, pool, stored, *loads):
        for block in stored:
            self._touched[pool][block] = self._written[pool][block] if waits_for == "writes" else -1
        return book(self, turn, pool, stored, *loads)

    monkeypatch.setattr("sim.replay.trial.MAX_LAYER_SLICES", 0)
    assert sim.run(built, cross_check=True).cross_check.verdict == "clean"
    monkeypatch.setattr(schedule.Schedule, "_book", too_soon)
    assert sim.run(built, cross_check=True).cross_check.verdict == "disagree"


def test_a_ring_that_stores_nothing_disagrees(monkeypatch):
    monkeypatch.setattr(ring, "write_rows", lambda cache, batch, keys: None)
    assert check("ring-overwrite", fixed=True).verdict == "disagree"


def test_states_and_copies_are_replayed(tmp_path, monkeypatch):
    recording = json.loads(COPIES.read_text())
    short = tmp_path / "short.json"
    short.write_text(json.dumps(recording | {"steps": recording["steps"][:4], "end": "stopped"}))

    def verdict():
        return sim.audit(short, cross_check=True).cross_check.verdict

    assert verdict() == "clean"
    with monkeypatch.context() as broken:
        broken.setattr(state, "copy_pages", lambda pool, copies: None)
        assert verdict() == "disagree"
    with monkeypatch.context() as broken:
        broken.setattr(Launcher, "write", lambda *args: None)
        assert verdict() == "disagree"
    real = mamba.update_states
    monkeypatch.setattr(
        mamba, "update_states", lambda *args: real(*args[:4], args[4] * 0, *args[5:])
    )
    assert verdict() == "disagree"  # The state does not decay.


def test_rejected_drafts_are_rolled_back_in_the_kernel(monkeypatch):
    speculative = {"k": 2, "accept": [1, 0, 2]}
    built = scenario([{"kind": "mamba"}], [(3, 7)], speculative=speculative)
    assert sim.run(built, cross_check=True).cross_check.verdict == "clean"
    add = stream.Stream.add

    def from_the_last_draft(self, action):
        if isinstance(action, Probe) and action.read.start > 3:
            action = action._replace(read=replace(action.read, blocks=(3,)))
        return add(self, action)

    monkeypatch.setattr(stream.Stream, "add", from_the_last_draft)
    assert sim.run(built, cross_check=True).cross_check.verdict == "disagree"


@pytest.mark.gpu
def test_a_long_run_is_replayed_whole_and_one_wrong_slot_shows(monkeypatch):
    built = sim.load(ROOT / "benchmarks/synthetic.toml", limit=100)
    monkeypatch.setattr(stream, "WINDOW_ELEMENTS", 1 << 23)
    result = sim.run(built, cross_check=True).cross_check
    assert (result.verdict, result.whole_run) == ("clean", True)
    assert result.reads > 2 * result.launches
    add, seen = schedule.Schedule.add, iter(range(1 << 30))

    def spoil_one(self, action):
        if isinstance(action, Piece) and next(seen) == 5000:
            action = action._replace(rejected_from=action.stop - 1)
        add(self, action)

    monkeypatch.setattr(schedule.Schedule, "add", spoil_one)
    assert sim.run(built, cross_check=True).cross_check.verdict == "disagree"
