"""Files of events as another engine would write them, by hand and with little in them."""

import json
import subprocess
import sys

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


def test_null_is_a_key_that_is_left_out(audit):
    nulls = {"step": None, "pool": None, "stream": None, "base": None, "drafts": None}
    result = audit(start(FULL | {"window": None}), *PREFILL[:-1], PREFILL[-1] | nulls)
    assert (result.status, result.stats.slots_read) == ("clean", 6)


def test_a_step_without_its_end_counts_the_rows_of_the_first_pool_once(audit):
    head = start(FULL, FULL | {"kind": "encoder"}, max_num_seqs=1, max_num_batched_tokens=6)
    head["pools"].append({"name": "peer", "stream": "its own", "num_blocks": 9, "groups": [FULL]})
    image = [
        request("image", [[900, 8]]),
        line("allocate", "image", group=1, blocks=[3, 4]),
        line("write", "image", group=1, start=0, stop=8, blocks=[3, 4]),
    ]
    on_peer = [one | {"pool": "peer"} for one in PREFILL[1:]]
    result = audit(head, *image, *PREFILL, *on_peer, line("free", "a"))
    assert claims(result) == []
    assert (result.stats.tokens_scheduled, result.stats.peak_blocks_used) == (6, 4)
    assert audit(start(max_num_batched_tokens=5), *PREFILL).findings[0].kind == "index-overflow"


def test_a_preempted_request_starts_its_next_table_at_column_0(audit):
    head = start(FULL | {"kind": "sliding", "window": 2, "table_width": 2})
    dropped = line("free", "a", blocks=[1], cause="window", step=1)
    preempted = line("free", "a", blocks=[2], cause="preempted")
    assert claims(audit(head, *PREFILL, dropped, preempted, *PREFILL[1:])) == []


def test_a_block_can_be_moved_to_compact_the_pool(audit):
    moved = [
        line("allocate", "a", blocks=[5], column=0, step=1),
        line("copy", "a", sources=[1], destinations=[5]),
        line("free", "a", blocks=[1]),
    ]
    end = [line("free", "a"), line("free_queue", count=8)]
    assert claims(audit(start(), *PREFILL, *moved, *row("a", 6, 7, [5, 2]), *end)) == []
    assert audit(start(), *PREFILL, *moved, *row("a", 6, 7, [1, 2])).findings[0].block == 1


@pytest.mark.parametrize(("capacity", "kinds"), [(8, []), (4, ["ring-overwrite"])])
def test_a_ring_s_block_is_given_once_for_each_lap(audit, capacity, kinds):
    def write(first, stop, **keys):
        laps = (stop - 1) // capacity - max(first, stop - capacity) // capacity + 1
        return line("write", "a", start=first, stop=stop, blocks=[1] * laps, **keys)

    def read(first, stop, **keys):
        return line("read", "a", start=first, stop=stop, blocks=[1], **keys)

    head = start({"kind": "ring", "block_size": capacity, "compress_ratio": 4}), request()
    drafted = read(6, 10, drafts=3, step=1), write(6, 10, drafts=3), line("accept", "a")
    rows = read(0, 6), write(0, 6), *drafted, read(7, 8, step=2)
    result = audit(*head, line("allocate", "a", blocks=[1]), *rows)
    assert [finding.kind for finding in result.findings] == kinds


@pytest.mark.parametrize(("tile", "kinds"), [(1, []), (4, ["stale-page"])])
def test_garbage_harms_a_kernel_that_loads_it(audit, tile, kinds):
    junk = line("request", id="x", dummy=True), line("garbage", "x", start=0, stop=1, blocks=[1, 2])
    assert [one.kind for one in audit(start(tiles=[tile]), *junk, *PREFILL).findings] == kinds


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
        (
            [start(FULL | {"kind": "ful"})],
            "line 1: pool 0: group 0: kind: unknown kind 'ful'; did you mean 'full'",
        ),
        (
            [start(FULL | {"windw": 3})],
            "line 1: pool 0: group 0: a group has no key 'windw'; did you mean 'window'",
        ),
        (
            [start(FULL | {"kind": "sliding"})],
            "line 1: pool 0: group 0: window: a sliding group needs 1 or more",
        ),
        ([start(num_blocks=1 << 30)], "line 1: pool 0: num_blocks: it must be from 1 to"),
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
        ([start() | {"pool": []}], "line 1: .* unknown field `pool`"),
        ([start(FULL, FULL | {"window": 8})], "line 1: pool 0: group 1: window: only a sliding"),
        ([start(FULL, FULL | {"page_bytes": 64})], "line 1: pool 0: page_bytes: every group needs"),
        ([start({"kind": "full"})], "line 1: pool 0: group 0: block_size: this key is required"),
        ([start(FULL | {"caches": [{"range": 9}]})], "line 1: .* a cache has no key 'range'"),
        ([start(), line("codecs", id=0, layers=[{"scale": 2}])], "line 2: a codec has no key"),
        ([start(), line("reqest")], "line 2: event: unknown event .* did you mean 'request'"),
        ([start(), request(prompt=[[100, 0]])], "line 2: prompt: a request needs at least one"),
        ([start(), request(step="1")], "line 2: step: Expected `int`, got `str`"),
        ([start(), request(), line("free", 7)], "line 3: request: Expected `str`, got `int`"),
        ([start(), request(), line("allocate", "a")], "line 3: blocks: this key is required"),
        ([start(), request(), PREFILL[2] | {"stop": 6.5}], "line 3: stop: Expected `int`"),
        (
            [start(), request(), PREFILL[2] | {"base": 0}],
            "line 3: slots: give either .* base",
        ),
        ([start(), request(), PREFILL[2] | {"stream": "scheduler"}], "line 3: stream: the sched"),
        ([start(), *PREFILL, line("accept", "a", drafts=1)], "line 4: drafts: its accept line"),
        ([start(), request(), *[line("accept", "a")] * 2], "line 4: step: the request already has"),
    ],
)
def test_a_bad_line_is_named(audit, lines, complaint):
    with pytest.raises(sim.InputError, match=f"trace.jsonl: {complaint}"):
        audit(*lines)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(start())[:-1] + ",}",
        str(start()),
        json.dumps(start(), indent=2),
        json.dumps([start()], indent=2),
    ],
)
def test_a_first_line_that_is_no_json_is_not_taken_for_a_recording(tmp_path, text):
    (tmp_path / "trace.jsonl").write_text(text)
    with pytest.raises(sim.InputError, match=r"line 1: not valid JSON: .* at column"):
        sim.audit(tmp_path / "trace.jsonl")


def test_a_recording_may_still_come_through_a_pipe(tmp_path):
    live = sim.run("ring-overwrite", record=tmp_path / "steps.json")
    with subprocess.Popen(["cat", tmp_path / "steps.json"], stdout=subprocess.PIPE) as cat:
        assert sim.audit(f"/dev/fd/{cat.stdout.fileno()}").findings == live.findings


def test_a_copy_between_unlike_pools_is_bad_input(audit):
    head = start(FULL | {"layers": 2})
    head["pools"].append({"name": "peer", "num_blocks": 3, "groups": [FULL]})
    with pytest.raises(sim.InputError, match="line 2: source_pool: both pools need groups of"):
        audit(head, line("copy", source_pool="peer", sources=[1], destinations=[1]))


def test_a_file_that_is_cut_off_is_no_clean_run(tmp_path):
    (tmp_path / "cut.jsonl").write_text("\n".join(map(json.dumps, [start(), *PREFILL])))
    with pytest.raises(sim.InputError, match="after line 5: the file is cut off"):
        sim.audit(tmp_path / "cut.jsonl")


def test_a_table_that_outlives_its_request_has_leaked(audit):
    ended, six_free = [start(), *PREFILL, line("finish", "a")], line("free_queue", count=6)
    assert claims(audit(*ended, six_free)) == [
        "pool-accounting: block 1 has leaked: a has ended, but still holds it"
    ]
    later = line("free", "a", step=1), line("free_queue", count=8)
    assert audit(*ended, six_free | {"in_flight": True}, *later).status == "clean"


def test_a_group_that_is_only_written_is_unchecked(audit):
    write, read = row("a", 0, 6, [3, 4], group=1)
    lines = start(FULL, FULL), *PREFILL, line("allocate", "a", blocks=[3, 4], group=1), write
    (unchecked,) = audit(*lines).unchecked
    assert unchecked.what == "what group 1 of the device pool holds: nothing reads it"
    assert audit(*lines, read).status == "clean"


def test_events_through_a_pipe_are_refused_as_such():
    text = "".join(json.dumps(one) + "\n" for one in (start(), *PREFILL, line("end")))
    command = [sys.executable, "-m", "sim", "audit", "/dev/stdin"]
    ran = subprocess.run(command, input=text, text=True, capture_output=True)
    assert ran.returncode == 2
    assert "a file of events cannot come through a pipe" in ran.stderr


SLIDING = {"kind": "sliding", "block_size": 4, "window": 3}
HOST = {"name": "host", "tier": "host", "num_blocks": 9, "groups": [FULL]}
DECODE = line("write", "a", step=1, start=6, stop=7, blocks=[2])


def with_pool(other):
    return start() | {"pools": [*start()["pools"], other]}


@pytest.mark.parametrize(
    ("group", "keys", "claim"),
    [
        (FULL, {"slots": [4, 5, 6, 7, 8, 9, 10]}, None),
        (FULL, {"slots": [4, 5, 6, 7, 8, 9, 10, 11], "length": 7}, None),
        (FULL, {"slots": [4, 5, 6, 7, 8]}, "its kernel is told of 5"),
        (FULL, {"slots": [4, 5, 6, 7, 8], "length": 7}, "position 5, but its table ends before"),
        (FULL, {"slots": [4, 5, 6, 7, 8, 9, 10, 11]}, "its kernel is told of 8"),
        (FULL, {"slots": [5, 6, 7, 8, 9, 10], "base": 1}, "position 0, but its table starts after"),
        (FULL, {"blocks": [1, 2], "window": 7}, None),
        (FULL, {"blocks": [1, 2], "window": 6}, "position 0, but its kernel has a window of 6"),
        (SLIDING, {"slots": [8, 9, 10], "base": 4, "window": 0}, None),
        (SLIDING, {"slots": [9, 10], "base": 5}, "position 4, but its table starts after"),
        (SLIDING, {"slots": [7, 8, 9, 10], "base": 3, "window": 0}, "its kernel has no window"),
        (SLIDING, {"blocks": [1, 2], "window": 3}, None),
        (SLIDING, {"blocks": [1, 2], "window": 4}, "its kernel has a window of 4"),
        (SLIDING, {"blocks": [1, 2], "window": 2}, "its kernel has a window of 2"),
    ],
)
def test_a_read_attends_to_just_what_its_row_needs(audit, group, keys, claim):
    result = audit(start(group), *PREFILL, DECODE, line("read", "a", start=6, stop=7, **keys))
    assert result.status == ("findings" if claim else "clean")
    assert all(claim in one for one in claims(result))


def test_a_row_that_writes_and_does_not_read_is_unchecked(audit):
    (unchecked,) = audit(start(), *PREFILL, DECODE).unchecked
    assert unchecked.what == "1 of the rows: they write and do not read, as in line 6"


def test_a_rank_without_accesses_is_unchecked(audit):
    rank = {"name": "r1", "rank": 1, "stream": "r1", "num_blocks": 9, "groups": [FULL]}
    assert "group 0 of the r1 pool" in audit(with_pool(rank), *PREFILL).unchecked[0].what
    leaking = audit(with_pool(rank), *PREFILL, line("finish", "a"), line("free_queue", count=6))
    assert "block 1 has leaked" in claims(leaking)[0]


def test_a_block_that_loses_its_column_is_still_held(audit):
    lines = start(), *PREFILL, line("allocate", "a", blocks=[3], column=1), line("free", "a")
    ended = line("finish", "a"), line("free_queue", count=7)
    assert "block 2 has leaked: a has ended" in claims(audit(*lines, *ended))[0]
    assert audit(*lines, line("free", "a", blocks=[2]), line("free_queue", count=8)).findings == ()


def test_a_block_that_a_transfer_may_hold_at_the_end_is_unchecked(audit):
    lines = with_pool(HOST), *PREFILL, line("finish", "a"), line("free_queue", count=6)
    assert "whether block 1 of the device pool has leaked" in audit(*lines).unchecked[0].what
    assert audit(*lines, line("free", "a"), line("free_queue", count=8)).status == "clean"


@pytest.mark.parametrize(
    ("block", "claim"), [(3, None), (4, None), (0, "the null block"), (1, "a's block 1")]
)
def test_a_load_lands_in_nobody_elses_block(audit, block, claim):
    taken = request("b"), line("allocate", "b", blocks=[3])
    load = line("copy", "b", source_pool="host", sources=[5], destinations=[block])
    due = [f"wild-write: b's slots are loaded onto {claim}"] if claim else []
    assert claims(audit(with_pool(HOST), *PREFILL, *taken, load)) == due


def test_a_cached_block_is_not_zeroed(audit):
    lines = start(), *PREFILL, line("cache", blocks=[1]), line("free", "a")
    zero = line("zero", step=1, blocks=[1])
    due = "wild-write: block 1 is zeroed, though the prefix cache holds it"
    assert claims(audit(*lines, zero)) == [due]
    assert audit(*lines, line("evict", blocks=[1]), zero).status == "clean"


def test_junk_in_a_block_that_was_read_shows_at_the_next_read(audit):
    junk = line("request", id="j", dummy=True), line("garbage", "j", start=0, stop=1, blocks=[1])
    result = audit(start(), *PREFILL, *junk, *row("a", 6, 7, [1, 2], step=1))
    assert "block 1 holds the leftovers of j" in claims(result)[0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (line("write", "a", start=6, stop=7, slot=[10]), "unknown key 'slot'; did you mean"),
        (line("write", "a", start=6, stop=7, slots=[-2]), "slots: the pool has no slot -2"),
        (line("free", "a", cause="done"), "cause: unknown cause 'done'; choose from finished"),
        (line("read", "a", start=5, stop=6, blocks=[1, 2], mask=[[0]]), "mask: give parents too"),
    ],
)
def test_a_newcomers_mistake_is_named(audit, bad, cause):
    with pytest.raises(sim.InputError, match=f"line 6: {cause}"):
        audit(start(), *PREFILL, bad)


def test_a_wrong_free_is_blamed_on_the_place_that_the_engine_gives(audit):
    freed_at = [[3, "pool.py:1 in trim"], [2, "pool.py:2 in release"]]
    queue = line("free_queue", blocks=list(range(2, 9)), freed_at=freed_at)
    (finding,) = audit(start(), *PREFILL, queue).findings
    assert (finding.block, finding.source) == (2, "pool.py:2 in release")
