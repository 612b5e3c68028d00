"""A finding of any kind that is planted on a sound run makes the cross-check disagree."""

import pytest

import sim
from sim.caches.codecs import Codec
from sim.config.load import parse
from sim.findings import Finding
from sim.replay import recorder
from sim.sanitizer.fault import Miscoding
from sim.sanitizer.races import Race, RaceChecker, Touch
from sim.search.runner.inspection import Inspection
from sim.trace.ops import Copy, Read, StateRead, StateWrite, Take, Transfer, Write, Zero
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
    # The last two have what a true finding's right output is excused by, but no fault.
    "released blocks": sound(
        sliding(2, 2), kernel={"loads": "tile"}, design={"worker_table": "append-only"}
    ),
    "vanishing values": sound(full(4, "int8") | {"v_range": 0.5}),
}
PLANTS = [
    ("wild-write", Write, "attention"),
    ("wild-write", Write, "ring"),
    ("wild-write", StateWrite, "states"),
    ("wild-write", Zero, "attention"),
    ("wild-write", Transfer, "loads"),
    ("wild-write", Read, "attention"),
    ("stale-page", Read, "attention"),
    ("stale-page", StateRead, "states"),
    ("stale-page", Write, "attention"),
    ("wrong-read", Read, "attention"),
    ("wrong-read", Read, "released blocks"),
    ("wrong-read", Read, "vanishing values"),
    ("wrong-read", StateRead, "states"),
    ("ring-overwrite", Read, "ring"),
    ("bad-scale", Read, "attention"),
    ("dtype-mismatch", Read, "attention"),
    ("block-size-mismatch", Transfer, "loads"),
    ("index-overflow", Take, "attention"),
    ("pool-accounting", Take, "attention"),
    ("race", Transfer, "loads"),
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
def test_on_any_op(kind, sort, name, step, how, monkeypatch, replay):
    replay(how)
    plant(monkeypatch, kind, lambda op: type(op) is sort and op.step >= step)
    assert judged(SOUND[name]) == (kind, "disagree", 3)


@pytest.mark.parametrize(("kind", "sort"), [("wild-write", Write), ("stale-page", Read)])
def test_in_a_run_that_goes_on_in_batches(kind, sort, monkeypatch, replay):
    replay("batches")
    plant(monkeypatch, kind, lambda op: type(op) is sort)
    assert judged(SOUND["attention"], keep_going=True) == (kind, "disagree", 3)


def test_on_the_zeroing_of_the_whole_pool_at_start_up(monkeypatch):
    plant(monkeypatch, "wild-write", lambda op: type(op) is Zero and 0 in op.blocks)
    assert judged(sim.load("warm-up-residue", fixed=True)) == ("wild-write", "disagree", 3)


def test_on_a_page_copy(monkeypatch, replay):
    replay("slices")
    plant(monkeypatch, "wild-write", lambda op: type(op) is Copy)
    path = ROOT / "tests/data/recordings/extra/mamba-partial-hit-copies.json"
    assert command(f"audit {path} --cross-check").status == 3


def test_a_stale_page_whose_leftovers_cannot_be_nan(monkeypatch):
    built = sound(full(4, "fp16"), full(4, "bf16"), zeroing="never")
    plant(monkeypatch, "stale-page", lambda op: type(op) is Read and op.step >= LATE and op.group)
    assert judged(built) == ("stale-page", "disagree", 3)


@pytest.mark.parametrize("kind", ["bad-scale", "dtype-mismatch"])
def test_in_one_layer(kind, monkeypatch):
    miscoding = Miscoding("saturates", 1, Codec("fp8"), Codec("fp8"), 0)
    plant(monkeypatch, kind, lambda op: type(op) is Read, miscoding)
    assert judged(sound(full(4, "fp8") | {"layers": 2})) == (kind, "disagree", 3)


def test_on_a_ring_read_that_loads_nothing(monkeypatch):
    plant(monkeypatch, "ring-overwrite", lambda op: type(op) is Read)
    assert judged(scenario([ring(4)], [(2, 1)])) == ("ring-overwrite", "disagree", 3)


def test_beside_a_true_finding_and_beyond_the_slices_of_findings(monkeypatch, replay):
    replay("slices")
    monkeypatch.setattr(recorder, "MAX_FAULT_SLICES", 1)
    built = sound(full(4, "fp8") | {"v_range": 9000})
    assert judged(built, keep_going=True)[:2] == ("bad-scale", "confirmed")
    built = sound(full(4, "fp8") | {"v_range": 9000}, full())
    plant(monkeypatch, "wrong-read", lambda op: type(op) is Read and op.step >= LATE and op.group)
    assert judged(built, keep_going=True) == ("bad-scale, wrong-read", "disagree", 3)


@pytest.mark.parametrize("later", [Read, Write])
def test_a_race_between_accesses_that_are_ordered(later, monkeypatch):
    """The harmful order would spoil the read, but it cannot happen."""
    apply, loads = RaceChecker.apply, []

    def lying(self, pool, op):
        assert apply(self, pool, op) is None
        loads.extend([op] if isinstance(op, Transfer) else [])
        if not (loads and pool == "device" and type(op) is later):
            return None
        block = op.table[op.start // 4]
        return Race(*(Touch(one, "", 0, pool, [block], True) for one in (loads[-1], op)), block)

    monkeypatch.setattr(RaceChecker, "apply", lying)
    assert judged(SOUND["loads"]) == ("race", "disagree", 3)


@pytest.mark.parametrize("kind", ["block-size-mismatch", "index-overflow", "stale-page"])
@pytest.mark.parametrize(
    ("group", "index"), [(full(), 0), (mamba(), 0), (ring(4, 1), 0), (full(), None)]
)
def test_at_start_up(kind, group, index, monkeypatch):
    planted = [Finding(kind=kind, group=index, message="planted")]
    monkeypatch.setattr("sim.search.runner.inspection.check_geometry", lambda *_: planted)
    assert judged(sound(group)) == (kind, "disagree", 3)


@pytest.mark.parametrize("kind", ["wild-write", "wrong-read", "index-overflow"])
def test_with_no_op_at_all(kind, monkeypatch):
    conclude = Inspection.conclude

    def lying(self, result):
        self._findings.append(Finding(kind=kind, step=1, request="r0", message="planted"))
        return conclude(self, result)

    monkeypatch.setattr(Inspection, "conclude", lying)
    assert judged(SOUND["states"]) == (kind, "disagree", 3)
