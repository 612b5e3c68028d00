"""A DecodeRun means exactly the Writes and Reads that it expands to."""

from hypothesis import given
from msgspec.structs import astuple, replace

from sim.sanitizer import Sanitizer
from sim.trace import events
from sim.trace.decode_run import expand
from tests.cases import decoding_scenario, random_scenario, randoms
from tests.support import events_of, full, scenario, sliding


def knowledge(sanitizer):
    (memory,) = sanitizer.memories.values()
    pages = [
        (block, *astuple(one)[:2], one.writer.request, one.writer.group, *astuple(one)[3:])
        for block in range(memory.pool.num_blocks)
        for one in memory.shadow.page(block)
    ]
    counts = memory.slots_written, memory.reads.slots_read, memory.reads.leftovers_loaded
    return sanitizer.findings, sanitizer.faults, counts, pages


def damaged(rng, run, pool):
    """Harm a run's table, or put some harm to its blocks before it."""
    group = rng.choice([index for index, table in enumerate(run.tables) if table])
    table, other = list(run.tables[group]), rng.randrange(pool.num_blocks)
    column = rng.randrange(max(0, len(table) - 3), len(table))
    block, origin = table[column], (run.step, run.pool)
    table[column] = other
    tables = [*run.tables[:group], tuple(table[: rng.choice([-1, 99])]), *run.tables[group + 1 :]]
    about = *origin, run.request, group, column, (block,)
    return rng.choice(
        [
            [replace(run, tables=tuple(tables))],
            [replace(run, start=run.start + rng.choice([-1, 1]))],
            [events.Zero(*origin, run.stream, (block,)), run],
            [events.Copy(*origin, run.stream, run.pool, (other,), (block,)), run],
            [events.Free(*about, events.Cause.WINDOW), run],
            [events.Allocate(*about, hit=True), run],
        ]
    )


def compare(case, rng, harm=0.0):
    start, steps = events_of(case, row_by_row=False)
    at_once, one_by_one, pool = Sanitizer(start), Sanitizer(start), start.pools[0]
    for step in steps:
        for sound in step:
            harmed = isinstance(sound, events.DecodeRun) and rng.random() < harm
            for event in damaged(rng, sound, pool) if harmed else [sound]:
                at_once.apply(event)
                for one in expand(event, pool) if isinstance(event, events.DecodeRun) else [event]:
                    one_by_one.apply(one)
        if at_once.faults or one_by_one.faults or rng.random() < 0.1:
            assert knowledge(at_once) == knowledge(one_by_one)
        if at_once.faults:
            break


@given(randoms)
def test_findings_counts_and_pages_are_the_same(rng):
    compare(rng.choice([random_scenario, decoding_scenario])(rng), rng)


@given(randoms)
def test_harm_to_a_run_is_seen_alike(rng):
    compare(rng.choice([random_scenario, decoding_scenario])(rng), rng, harm=0.1)


def test_steady_decoding_is_never_expanded(monkeypatch):
    case = scenario([full(8), sliding(4, 10)], [(13, 60), (21, 70)], num_blocks=40)
    start, steps = events_of(case, row_by_row=False)
    told = [event for step in steps for event in step]
    assert sum(one.rows for one in told if isinstance(one, events.DecodeRun)) > 200
    monkeypatch.delattr("sim.sanitizer.sanitizer.expand")
    sanitizer = Sanitizer(start)
    assert not any([*map(sanitizer.apply, told)])
