"""Files of events as another engine would write them, by hand and with little in them."""

import json

import pytest

import sim

FULL = {"kind": "full", "block_size": 4}


def start(*groups, **pool):
    pools = [{"num_blocks": 9, "groups": list(groups or [FULL]), **pool}]
    return {"event": "start", "version": 1, "pools": pools}


def line(event, request=None, **keys):
    return {"event": event, **({"request": request} if request else {}), **keys}


def request(name="a", prompt=((100, 6),), **keys):
    return line("request", id=name, prompt=prompt, **keys)


def row(name, first, stop, table, size=4, **keys):
    slots = [table[position // size] * size + position % size for position in range(first, stop)]
    span = {"start": first, "stop": stop, **keys}
    return [line("write", name, slots=slots, **span), line("read", name, blocks=table, **span)]


PREFILL = [request(), line("allocate", "a", blocks=[1, 2]), *row("a", 0, 6, [1, 2])]


@pytest.fixture
def audit(tmp_path):
    def audited(*lines, **options):
        path = tmp_path / "trace.jsonl"
        path.write_text("".join(json.dumps(one) + "\n" for one in (*lines, line("end"))))
        return sim.audit(path, **options)

    return audited


def claims(result):
    return [f"{finding.kind}: {finding.message}" for finding in result.findings]


def test_a_prefill_and_a_decode_are_clean(audit):
    result = audit(start(), *PREFILL, *row("a", 6, 7, [1, 2], step=1), line("free", "a"))
    assert (result.status, result.stats.steps, result.stats.slots_read) == ("clean", 2, 13)


def test_a_file_in_which_nothing_reads_is_unchecked(audit):
    assert audit(start(), *PREFILL[:-1]).exit_status == 2


@pytest.mark.parametrize(
    ("write", "read", "claim"),
    [
        ({"slots": [11]}, {}, "wrong-read: a needs position 6, but its slot in block 2 was never"),
        ({"slots": [9]}, {}, "wrong-read: a needs position 5, but block 2 holds a's position 6"),
        ({"slots": [-1]}, {}, "wrong-read: a needs position 6, but its slot in block 2 was never"),
        ({"slots": [0]}, {}, "wild-write: a writes position 6 into the null block"),
        ({"slots": [14]}, {}, "wild-write: a writes position 6 into block 3, which is free"),
        ({}, {"length": 8}, "wrong-read: a has 7 positions in its cache, but its kernel is told"),
        ({}, {"length": 6}, "wrong-read: a has 7 positions in its cache, but its kernel is told"),
        ({}, {"blocks": [2, 1]}, "wrong-read: a needs position 0, but block 2 holds a's position"),
        ({}, {"blocks": [1, 5]}, "wrong-read: a needs position 4, but the worker's table names"),
        ({}, {"blocks": [1]}, "wrong-read: a needs position 4, but its table ends before it"),
    ],
)
def test_a_wrong_address_is_found(audit, write, read, claim):
    sound = row("a", 6, 7, [1, 2], step=1)
    assert claims(audit(start(), *PREFILL, sound[0] | write, sound[1] | read))[0].startswith(claim)


def test_a_slot_for_each_position_need_not_run_through_blocks(audit):
    slots = [9, 4, 7, 5, 11, 8]
    write, read = (line(name, "a", start=0, stop=6, slots=slots) for name in ("write", "read"))
    assert audit(start(), *PREFILL[:2], write, read).status == "clean"
    swapped = read | {"slots": [9, 7, 4, 5, 11, 8]}
    assert audit(start(), *PREFILL[:2], write, swapped).findings[0].position == 1


@pytest.mark.parametrize(("kept", "status"), [(1, "clean"), (0, "findings")])
def test_the_accept_line_says_which_drafts_stay(audit, kept, status):
    drafted = row("a", 5, 8, [1, 2], step=1, drafts=2)
    accept = line("accept", "a", drafts=kept)
    assert (
        audit(start(), *PREFILL, *drafted, accept, *row("a", 7, 8, [1, 2], step=2)).status == status
    )


def test_the_next_turn_may_hit_the_tokens_that_were_sampled(audit):
    def second_turn(sampled):
        decodes = [*row("a", 6, 7, [1, 2], step=1), *row("a", 7, 8, [1, 2], step=2)]
        hit = [request("b", [[100, 6], 7, 8, 9]), line("allocate", "b", blocks=[1, 2], hit=True)]
        rest = [line("allocate", "b", blocks=[3]), *row("b", 8, 9, [1, 2, 3], step=3)]
        return audit(start(), *PREFILL, line("accept", "a", tokens=sampled), *decodes, *hit, *rest)

    assert second_turn([7, 8]).status == "clean"
    assert second_turn([7, 5]).findings[0].position == 7


class TestTrees:
    """After position 6 come two drafts side by side, and a third behind the second."""

    def lines(self, **read):
        write, sound = row("a", 6, 10, [1, 2, 3], step=1, parents=[-1, -1, 1])
        accept = line("accept", "a", nodes=[1, 2])
        return [start(), *PREFILL, line("allocate", "a", blocks=[3]), write, sound | read, accept]

    def move(self, sources, destinations):
        return line("copy", "a", step=2, unit=1, sources=sources, destinations=destinations)

    def test_accepted_drafts_are_moved_into_line(self, audit):
        later = row("a", 9, 10, [1, 2, 3], step=2)
        assert audit(*self.lines(), self.move([12, 13], [11, 12]), *later).status == "clean"

    def test_a_skipped_move_leaves_a_rejected_draft(self, audit):
        (claim,) = claims(audit(*self.lines(), *row("a", 9, 10, [1, 2, 3], step=2)))
        assert claim.endswith("needs position 7, but block 2 holds a's rejected draft at 7 there")

    def test_a_move_into_a_free_block_is_wild(self, audit):
        assert claims(audit(*self.lines(), self.move([12], [20]))) == [
            "wild-write: a's slots are copied onto block 5, which is free"
        ]

    def test_a_draft_may_see_only_its_ancestors(self, audit):
        assert audit(*self.lines(mask=[[0], [1], [1, 2]])).status == "clean"
        (claim,) = claims(audit(*self.lines(mask=[[0], [0, 1], [1, 2]])))
        assert claim.endswith("draft at position 7 attends to other drafts than its ancestors")


class TestTheCacheIsAnOwner:
    CACHED = (*PREFILL, line("cache", blocks=[1]), line("free", "a"), request("b"))

    def test_a_cached_block_must_be_evicted_before_it_is_handed_out(self, audit):
        taken = line("allocate", "b", blocks=[1], step=1)
        assert audit(start(), *self.CACHED, line("evict", blocks=[1]), taken).status == "clean"
        assert claims(audit(start(), *self.CACHED, taken)) == [
            "pool-accounting: b is given block 1, which the prefix cache still holds"
        ]

    @pytest.mark.parametrize("cached_are_free", [False, True])
    def test_the_free_queue_has_it_only_if_the_pool_says_so(self, audit, cached_are_free):
        head = start(cached_are_free=cached_are_free), *self.CACHED
        statuses = [
            audit(*head, line("free_queue", blocks=list(range(first, 9)))).status
            for first in (2, 1)
        ]
        assert statuses == ["clean", "findings"][:: -1 if cached_are_free else 1]

    def test_a_block_cannot_be_freed_twice(self, audit):
        assert claims(audit(start(), *self.CACHED, line("free", "a", blocks=[2]))) == [
            "pool-accounting: a frees block 2, which it does not hold"
        ]


class TestStreams:
    def lines(self, slot, *waits):
        """Another rank's pool sends one slot, while the prefill is still queued."""
        head = start()
        head["pools"].append({"name": "peer", "rank": 1, "num_blocks": 3, "groups": [FULL]})
        pages = {"source_pool": "peer", "unit": 1, "sources": [4], "destinations": [slot]}
        done = line("record", marker="done")
        return [head, *PREFILL, done, *waits, line("copy", stream="nccl", **pages)]

    def test_a_race_needs_the_same_slot_and_not_merely_the_same_block(self, audit):
        assert audit(*self.lines(10)).status == "clean"
        assert [finding.kind for finding in audit(*self.lines(9)).findings] == ["race"]

    @pytest.mark.parametrize("stream", ["nccl", "scheduler"])
    def test_a_wait_orders_them(self, audit, stream):
        assert audit(*self.lines(9, line("wait", stream=stream, marker="done"))).status == "clean"

    def test_two_streams_of_one_pool_can_race(self, audit):
        result = audit(start(), *PREFILL[:-1], PREFILL[-1] | {"stream": "second"})
        assert [finding.kind for finding in result.findings] == ["race"]


@pytest.mark.parametrize("kind", ["encoder", "cross_attention"])
def test_an_encoder_s_output_serves_only_the_very_same_input(audit, kind):
    def reads(prompt):
        hit = [request("b", prompt), line("allocate", "b", blocks=[1, 2], hit=True)]
        read = line("read", "b", start=1, stop=3, blocks=[1, 2], step=1)
        return audit(start(FULL | {"kind": kind}), *PREFILL, *hit, read)

    assert reads([[100, 6]]).status == "clean"
    assert reads([[100, 5], 7]).findings[0].position == (1 if kind == "encoder" else 0)


def test_a_mamba_row_goes_on_from_the_last_accepted_state(audit):
    def resumes_from(block):
        first = line("write", "a", start=0, stop=6, blocks=[1])
        span = {"start": 6, "stop": 9, "drafts": 2, "step": 1}
        drafted = [
            line("read", "a", blocks=[1], **span),
            line("write", "a", blocks=[1, 2, 3], **span),
        ]
        later = line("read", "a", start=8, stop=9, blocks=[block], step=2)
        head = start({"kind": "mamba", "block_size": 64}), request()
        taken, accept = line("allocate", "a", blocks=[1, 2, 3]), line("accept", "a", drafts=1)
        return audit(*head, taken, first, *drafted, accept, later).status

    assert [resumes_from(block) for block in (1, 2, 3)] == ["findings", "clean", "findings"]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ([start() | {"version": 2}], "line 1: version: this kvsan reads version 1, not 2"),
        ([start(FULL | {"kind": "ful"})], "line 1: kind: unknown kind 'ful'; did you mean 'full'"),
        ([start(FULL | {"windw": 3})], "line 1: a group has no key 'windw'; did you mean 'window'"),
        ([start(FULL | {"kind": "sliding"})], "line 1: window: a sliding group needs 1 or more"),
        ([start(num_blocks=1 << 30)], "line 1: num_blocks: it must be from 1 to"),
        ([request()], "line 1: the first line, and no other, is start"),
        ([start(), line("wirte")], "line 2: event: unknown event 'wirte'; did you mean 'write'"),
        ([start(), PREFILL[1]], "line 2: request: no earlier request line has the id 'a'"),
        ([start(), request(), request()], "line 3: id: 'a' names two requests"),
        ([start(), request(), PREFILL[1] | {"blocks": [9]}], "line 3: the pool has no block 9"),
        ([start(), request(), PREFILL[1] | {"group": 1}], "line 3: group: the pool has no group 1"),
        ([start(), request(), PREFILL[1] | {"blcks": []}], "line 3: .* unknown field `blcks`"),
        ([start(), request(), PREFILL[2] | {"stop": 5}], "line 3: slots: the row has 5 positions"),
        ([start(), request(), PREFILL[2] | {"drafts": 1}], "line 3: .* no accept line"),
        ([start(), line("end")], "line 3: there is more after the end"),
    ],
)
def test_a_bad_line_is_named(audit, lines, complaint):
    with pytest.raises(sim.InputError, match=f"trace.jsonl: {complaint}"):
        audit(*lines)


def test_a_file_that_is_cut_off_is_no_clean_run(tmp_path):
    (tmp_path / "cut.jsonl").write_text("\n".join(map(json.dumps, [start(), *PREFILL])))
    with pytest.raises(sim.InputError, match="after line 5: the file is cut off"):
        sim.audit(tmp_path / "cut.jsonl")
