"""A finding of any kind that is planted on a sound run makes the cross-check disagree."""

import pytest

import sim
from sim.caches.codecs import Codec
from sim.config.load import parse
from sim.findings import Finding
from sim.replay import recorder
from sim.sanitizer.fault import Flaw, Miscoding, Race
from sim.search.runner.inspection import Inspection
from sim.trace.events import Allocate, Copy, Free, Read, Write, Zero
from tests.replay.planting import plant
from tests.support import ROOT, command, full, mamba, ring, scenario, sliding

LATE = 6
"""The second request arrives in this step, and gets blocks that the first has used."""


def sound(*groups, source=None, zeroing="always", **more):
    requests = [
        {"prompt": [[100, 7]], "max_tokens": 3},
        {"prompt": [[500, 7]], "max_tokens": 3, "arrival": LATE, "salt": "other"},
    ]
    document = {
        "config": {"num_blocks": 8, "groups": list(groups)},
        "design": {"preset": "sound", "zeroing": zeroing, **more.pop("design", {})},
        "requests": requests,
    }
    return parse(document | more | ({"transfer": {"source": source}} if source else {}))


SOUND = {
    "attention": sound(full(4, "fp8")),
    "states": sound(mamba()),
    "ring": sound(ring(4), zeroing="never"),
    "loads": sound(full(), source="prefill"),
    # The last two have no fault, but have what can make a true finding harmless.
    "released blocks": sound(
        sliding(2, 2), kernel={"loads": "tile"}, design={"worker_table": "append-only"}
    ),
    "vanishing values": sound(full(4, "int8") | {"v_range": 0.5}),
}
PLANTS = [
    ("wild-write", Write, "attention"),
    ("wild-write", Write, "ring"),
    ("wild-write", Write, "states"),
    ("wild-write", Zero, "attention"),
    ("wild-write", Copy, "loads"),
    ("wild-write", Read, "attention"),
    ("stale-page", Read, "attention"),
    ("stale-page", Read, "states"),
    ("stale-page", Write, "attention"),
    ("wrong-read", Read, "attention"),
    ("wrong-read", Read, "released blocks"),
    ("wrong-read", Read, "vanishing values"),
    ("wrong-read", Read, "states"),
    ("ring-overwrite", Read, "ring"),
    ("bad-scale", Read, "attention"),
    ("dtype-mismatch", Read, "attention"),
    ("block-size-mismatch", Copy, "loads"),
    ("index-overflow", Allocate, "attention"),
    ("pool-accounting", Allocate, "attention"),
    ("pool-accounting", Free, "attention"),
    ("race", Copy, "loads"),
]


@pytest.fixture
def replay(monkeypatch, device):
    """Choose how the run is replayed: whole, in slices, or in batches as on a GPU."""

    def choose(how):
        monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, (how == "batches") << 30)
        if how == "slices":
            monkeypatch.setitem(recorder.BUDGET_TILES, device, 1)

    return choose


def judged(built, **options):
    result = sim.run(built, cross_check=True, **options)
    return result.outcome, result.cross_check.verdict, result.exit_status


@pytest.mark.parametrize("name", SOUND)
def test_with_nothing_planted_the_runs_are_clean(name):
    assert judged(SOUND[name]) == ("clean", "clean", 0)


@pytest.mark.parametrize(("step", "how"), [(0, "whole"), (LATE, "slices")])
@pytest.mark.parametrize(("kind", "sort", "name"), PLANTS)
def test_on_any_event(kind, sort, name, step, how, monkeypatch, replay):
    replay(how)
    plant(monkeypatch, kind, lambda event: type(event) is sort and event.step >= step)
    assert judged(SOUND[name]) == (kind, "disagree", 3)


@pytest.mark.parametrize(("kind", "sort"), [("wild-write", Write), ("stale-page", Read)])
def test_in_a_run_that_goes_on_in_batches(kind, sort, monkeypatch, replay):
    replay("batches")
    plant(monkeypatch, kind, lambda event: type(event) is sort)
    assert judged(SOUND["attention"], keep_going=True) == (kind, "disagree", 3)


def test_on_the_zeroing_of_the_whole_pool_at_start_up(monkeypatch):
    plant(monkeypatch, "wild-write", lambda event: type(event) is Zero and 0 in event.blocks)
    assert judged(sim.load("warm-up-residue", fixed=True)) == ("wild-write", "disagree", 3)


def test_on_a_page_copy(monkeypatch, replay):
    replay("slices")
    plant(monkeypatch, "wild-write", lambda event: type(event) is Copy)
    path = ROOT / "tests/data/recordings/extra/mamba-partial-hit-copies.json"
    assert command(f"audit {path} --cross-check").status == 3


def test_a_stale_page_whose_leftovers_cannot_be_nan(monkeypatch):
    built = sound(full(4, "fp16"), full(4, "bf16"), zeroing="never")
    plant(
        monkeypatch,
        "stale-page",
        lambda event: type(event) is Read and event.step >= LATE and event.group,
    )
    assert judged(built) == ("stale-page", "disagree", 3)


@pytest.mark.parametrize("kind", ["bad-scale", "dtype-mismatch"])
def test_in_one_layer(kind, monkeypatch):
    miscoding = Miscoding(Flaw.SATURATES, 1, Codec("fp8"), Codec("fp8"), 0)
    plant(monkeypatch, kind, lambda event: type(event) is Read, lambda _: {"miscoding": miscoding})
    assert judged(sound(full(4, "fp8") | {"layers": 2})) == (kind, "disagree", 3)


def test_on_a_ring_read_that_loads_nothing(monkeypatch):
    plant(monkeypatch, "ring-overwrite", lambda event: type(event) is Read)
    assert judged(scenario([ring(4)], [(2, 1)])) == ("ring-overwrite", "disagree", 3)


def test_beside_a_true_finding_and_beyond_the_slices_of_findings(monkeypatch, replay):
    replay("slices")
    monkeypatch.setattr(recorder, "MAX_FAULT_SLICES", 1)
    built = sound(full(4, "fp8") | {"v_range": 9000})
    assert judged(built, keep_going=True)[:2] == ("bad-scale", "confirmed")
    built = sound(full(4, "fp8") | {"v_range": 9000}, full())
    plant(
        monkeypatch,
        "wrong-read",
        lambda event: type(event) is Read and event.step >= LATE and event.group,
    )
    assert judged(built, keep_going=True) == ("bad-scale, wrong-read", "disagree", 3)


@pytest.mark.parametrize("later", [Read, Write])
def test_a_race_between_accesses_that_are_ordered(later, monkeypatch):
    """The harmful order would spoil the read, but it cannot happen."""
    loads = []

    def follows_a_load(event):
        loads.extend([event] if isinstance(event, Copy) else [])
        return loads and event.pool == "device" and type(event) is later

    def meeting(event):
        return {"race": Race(loads[-1], True, later is Write), "block": event.blocks[-1]}

    plant(monkeypatch, "race", follows_a_load, meeting)
    assert judged(SOUND["loads"]) == ("race", "disagree", 3)


@pytest.mark.parametrize("kind", ["block-size-mismatch", "index-overflow", "stale-page"])
@pytest.mark.parametrize(
    ("group", "index"), [(full(), 0), (mamba(), 0), (ring(4, 1), 0), (full(), None)]
)
def test_at_start_up(kind, group, index, monkeypatch):
    planted = [Finding(kind=kind, group=index, message="planted")]
    monkeypatch.setattr("sim.sanitizer.sanitizer.check_geometry", lambda *_: planted)
    assert judged(sound(group)) == (kind, "disagree", 3)


@pytest.mark.parametrize("kind", ["wild-write", "wrong-read", "index-overflow"])
def test_with_no_event_at_all(kind, monkeypatch):
    conclude = Inspection.conclude

    def lying(self, result):
        planted = Finding(kind=kind, step=1, request="r0", message="planted")
        self.sanitizer.findings.append(planted)
        return conclude(self, result)

    monkeypatch.setattr(Inspection, "conclude", lying)
    assert judged(SOUND["states"]) == (kind, "disagree", 3)
