"""The kernels get each event's own address, so a fault in an address alone shows in an output."""

import json
from random import Random

import pytest
from msgspec.structs import replace

import sim
from sim.engines.worker import Worker
from sim.replay import recorder
from sim.trace.events import Read, Write
from tests.cases import random_scenario
from tests.replay.planting import hide
from tests.support import command, full, mamba, scenario, sliding


def judged(result):
    return result.outcome, result.cross_check.verdict


@pytest.fixture(params=["whole", "as it goes", "slices"])
def scope(request, monkeypatch, device):
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, (request.param == "as it goes") << 30)
    if request.param == "slices":
        monkeypatch.setattr(recorder, "cost_of", lambda *_: float("inf"))


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("slot-mapping-off-by-one", "wrong-read"),
        ("length-counts-next-token", "wrong-read"),
        ("block-table-not-uploaded", "wrong-read"),
        ("state-index-ignores-drafts", "wrong-read"),
        ("padding-writes-slot-zero", "wild-write, stale-page"),
    ],
)
def test_each_named_fault_spoils_an_output_and_its_fix_is_clean(name, outcome, tmp_path):
    result = sim.run(name, cross_check=True, events=tmp_path / "run.jsonl")
    assert judged(result) == (outcome, "confirmed")
    assert "outputs are" in result.cross_check.message  # No launch was merely refused.
    assert judged(sim.audit(tmp_path / "run.jsonl", cross_check=True)) == (outcome, "confirmed")
    assert judged(sim.run(sim.load(name, fixed=True), cross_check=True)) == ("clean", "clean")


def test_the_rows_of_a_sound_decode_run_are_read_together():
    built = scenario([full(64), sliding(64, 8), mamba()], [(3, 50)])
    result = sim.run(built, cross_check=True)
    assert judged(result) == ("clean", "clean")
    assert result.cross_check.reads < 15


def misaddressed(rng, access, num_blocks):
    step, key = rng.choice([-1, 1]), rng.choice(["base", "length", "blocks", "blocks"])
    if key == "length" and isinstance(access, Read):
        return replace(access, length=max(0, access.length + step))
    if key == "base":
        return replace(access, base=min(access.base + step, access.start))
    place = rng.randrange(len(access.blocks) or 1)
    others = rng.choice([(), (rng.randrange(num_blocks),)])
    return replace(access, blocks=(*access.blocks[:place], *others, *access.blocks[place + 1 :]))


@pytest.mark.parametrize("seed", range(8))
def test_the_two_agree_on_a_random_wrong_address(seed, monkeypatch, device):
    rng, execute = Random(seed), Worker.execute

    def damaged(self, step):
        return [
            misaddressed(rng, event, self.layout.num_blocks)
            if isinstance(event, Read | Write) and rng.random() < 0.15
            else event
            for event in execute(self, step)
        ]

    monkeypatch.setattr(Worker, "execute", damaged)
    monkeypatch.setitem(recorder.BUDGET_TILES, device, 100)
    check = sim.run(random_scenario(rng, sound=True), cross_check=True).cross_check
    assert check.verdict != "disagree", check.message


def line(event, request="a", **keys):
    return {"event": event, "request": request, **keys}


def row(start, stop, table, request="a", **keys):
    write = line("write", request, start=start, stop=stop, base=0, blocks=table, **keys)
    return [write, write | {"event": "read"}]


PREFILL = [line("allocate", blocks=[1, 2]), *row(0, 6, [1, 2])]


@pytest.fixture
def audit(tmp_path):
    """Cross-check a file that another engine might have written, with requests a and b."""

    def audit(lines, kind="full", pools=None):
        pool = {"name": "gpu0", "num_blocks": 8, "groups": [{"kind": kind, "block_size": 4}]}
        head = [{"event": "start", "version": 1, "pools": pools or [pool]}]
        head += [{"event": "request", "id": name, "prompt": [[100, 6]]} for name in "ab"]
        path = tmp_path / "events.jsonl"
        path.write_text("\n".join(map(json.dumps, [*head, *lines, {"event": "end"}])))
        return sim.audit(path, cross_check=True, keep_going=True)

    return audit


def test_the_command_takes_a_file_of_events(audit, tmp_path):
    audit(PREFILL)
    ran = command(f"audit {tmp_path}/events.jsonl --cross-check --json")
    assert (ran.status, json.loads(ran.out)["cross_check"]["verdict"]) == (0, "clean")


@pytest.mark.usefixtures("scope")
class TestSlots:
    SCATTERED = (9, 4, 6, 11, 5, 8)

    @pytest.mark.parametrize(("last", "due"), [(8, "clean"), (7, "confirmed")])
    def test_a_row_may_name_any_slots(self, audit, last, due):
        write = line("write", start=0, stop=6, slots=self.SCATTERED)
        read = write | {"event": "read", "slots": [*self.SCATTERED[:-1], last]}
        assert audit([PREFILL[0], write, read]).cross_check.verdict == due

    @pytest.mark.parametrize(("base", "due"), [(-1, "clean"), (-2, "confirmed")])
    def test_a_row_may_begin_within_a_block(self, audit, base, due):
        write, read = row(0, 6, [1, 2])
        result = audit([PREFILL[0], write | {"base": -1}, read | {"base": base}])
        assert result.cross_check.verdict == due

    @pytest.mark.parametrize(("moved", "due"), [(6, "clean"), (5, "confirmed")])
    def test_they_can_be_moved_onto_each_other(self, audit, moved, due):
        pages = {"sources": [*range(4, 4 + moved)], "destinations": [*range(5, 5 + moved)]}
        lines = [*PREFILL[:2], line("copy", unit=1, **pages), PREFILL[2] | {"base": -1}]
        assert audit(lines).cross_check.verdict == due

    @pytest.mark.parametrize(("source", "due"), [(11, "not-applicable"), (10, "confirmed")])
    def test_a_tree_is_stored_and_its_accepted_draft_moved(self, audit, source, due):
        lines = [
            PREFILL[0],
            line("accept", step=0, nodes=[1]),
            *row(0, 8, [1, 2], parents=[-1, -1]),
            line("copy", unit=1, sources=[source], destinations=[10]),
            *row(7, 8, [1, 2], step=1),
        ]
        result = audit(lines)
        assert (result.cross_check.verdict, result.cross_check.reads > 0) == (due, True)
        assert [gap.what for gap in result.unchecked] == [
            "the kernels: they cannot replay the reads of draft trees"
        ]


@pytest.mark.parametrize(("kind", "name"), [("encoder", "encoder"), ("cross_attention", "cross-")])
@pytest.mark.parametrize(("table", "status"), [([1, 2], "unchecked"), ([2, 1], "findings")])
def test_what_cannot_be_replayed_is_unchecked_by_name(audit, kind, name, table, status):
    result = audit([*PREFILL[:2], PREFILL[2] | {"blocks": table}], kind)
    assert (result.status, result.cross_check.verdict) == (status, "not-applicable")
    assert [name in gap.what for gap in result.unchecked] == [True]


CACHED = [*PREFILL, {"event": "cache", "blocks": [1]}, line("free")]
READ_BY_B = line("read", "b", start=3, stop=4, blocks=[1])
OWNERSHIP = {
    "a cached block is handed out": (
        [*CACHED, line("allocate", "b", blocks=[1])],
        "pool-accounting",
    ),
    "a block is freed by another": ([*PREFILL, line("free", "b", blocks=[1])], "pool-accounting"),
    "a free block is read": ([*PREFILL, line("free"), READ_BY_B], "wrong-read"),
    "an evicted block is read": (
        [*CACHED, {"event": "evict", "blocks": [1]}, READ_BY_B],
        "wrong-read",
    ),
    "a cached block is read": ([*CACHED, READ_BY_B], "clean"),
    "another's block is read": ([*PREFILL, READ_BY_B], "clean"),
}


@pytest.mark.parametrize("case", OWNERSHIP)
def test_the_evidence_knows_who_owns_a_block(audit, case):
    lines, outcome = OWNERSHIP[case]
    assert judged(audit(lines)) == (outcome, "clean" if outcome == "clean" else "latent")


@pytest.mark.parametrize("case", list(OWNERSHIP)[:2])
def test_faulty_accounts_without_a_finding_disagree(audit, case, monkeypatch):
    hide(monkeypatch)
    assert judged(audit(OWNERSHIP[case][0])) == ("clean", "disagree")


def beside_a_read(position, *order):
    """A read needs positions 0 to 4, and another stream then overwrites one slot."""
    stray = line("copy", unit=1, sources=[4], destinations=[4 + position], stream="side")
    read = line("read", start=4, stop=5, blocks=[1, 2])
    first, then = {"event": "record", "marker": 0}, {"event": "wait", "marker": 0, "stream": "side"}
    return [*PREFILL[:2], first, then, read, *([first, then] if order else []), stray]


@pytest.mark.parametrize(
    ("lines", "due"),
    [
        (beside_a_read(4), ("race", "confirmed")),
        (beside_a_read(4, "ordered"), ("clean", "clean")),
        (beside_a_read(5), ("clean", "clean")),
    ],
)
def test_a_race_is_judged_by_the_slot_between_any_streams(audit, lines, due):
    assert judged(audit(lines)) == due


def test_a_copy_that_the_kernels_cannot_make_leaves_later_reads_unchecked(audit):
    pools = [
        {"name": name, "num_blocks": 8, "groups": [full(4), sliding(size)]}
        for name, size in (("near", 4), ("far", 8))
    ]
    far = {"pool": "far"}
    copy = line("copy", source_pool="near", sources=[1, 2], destinations=[1, 2], **far)
    result = audit([*PREFILL, PREFILL[0] | far, copy, PREFILL[2] | far], pools=pools)
    assert (result.status, result.cross_check.verdict) == ("unchecked", "not-applicable")


def test_a_decode_run_that_comes_back_to_a_block_is_replayed_row_by_row(audit):
    pools = [{"name": "gpu0", "num_blocks": 8, "groups": [sliding(4, 4)]}]
    run = line("decode_run", step=1, start=6, rows=6, tables=[[1, 2, 1]])
    assert judged(audit([*PREFILL, run], pools=pools)) == ("clean", "clean")


def test_a_refused_read_spoils_no_other_in_its_launch(audit):
    read = line("read", start=5, stop=6, blocks=[1, 2])
    check = audit([*PREFILL, read | {"length": 9}, read]).cross_check
    assert (check.verdict, "cannot serve 1 queries on 9" in check.message) == ("confirmed", True)
    assert check.message.endswith("2 other reads match the reference")
