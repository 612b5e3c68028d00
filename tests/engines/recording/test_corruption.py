"""vLLM's recordings, corrupted at random: `audit` must fail where the reference checker does."""

import json
from collections import Counter
from dataclasses import asdict
from random import Random

import pytest
from hypothesis import given

import sim
from kvsan_reference.checker import SlotChecker
from sim.engines.layout import resolve
from sim.engines.recording.gaps import without_guesses
from sim.engines.recording.reader import Recording
from tests.cases import randoms
from tests.support import RECORDINGS, full, scenario, spelled_tokens


def drop_the_zero_lists(rng, recording, step):
    for later in recording["steps"][step["step"] :]:
        later["zero"] = []


def release_a_block_early(rng, recording, step):
    table = rng.choice(rng.choice(list(step["tables"].values())))
    held = [column for column, block in enumerate(table) if block]
    table[rng.choice([held[0], rng.choice(held)])] = 0


def put_a_block_in_two_tables(rng, recording, step):
    tables = [table for tables in step["tables"].values() for table in tables]
    target = rng.choice(tables)
    column = rng.choice([-1, rng.randrange(len(target))])
    target[column] = rng.choice([block for block in rng.choice(tables) if block])


def lengthen_a_prefix_hit(rng, recording, step):
    for row in step["scheduled"]:
        if row["admitted"] and row["tokens"] - row["drafts"] > 1:
            more = rng.randint(1, row["tokens"] - row["drafts"] - 1)
            row["computed"], row["tokens"] = row["computed"] + more, row["tokens"] - more
            return


def shorten_a_table(rng, recording, step):
    rng.choice(rng.choice(list(step["tables"].values()))).pop()


CORRUPTIONS = [
    drop_the_zero_lists,
    release_a_block_early,
    put_a_block_in_two_tables,
    lengthen_a_prefix_hit,
    shorten_a_table,
]


def first_by_the_reference(path, recording):
    loaded, _ = without_guesses(Recording(path, None))
    groups = [asdict(group) | {"kind": group.kind} for group in resolve(loaded).groups]
    overlapping = loaded.config.async_scheduling
    checker = SlotChecker(groups, spelled_tokens(loaded), async_scheduling=overlapping)
    pattern = (recording["config"]["speculative"] or {}).get("accept", [0])
    for step in recording["steps"]:
        for row in step["scheduled"]:
            due = pattern[(step["step"] + int(row["id"][1:])) % len(pattern)]
            row["accepted"] = 0 if row["admitted"] else min(row["drafts"], due)
        if found := checker.check(step):
            return step["step"], {violation.kind for violation in found}
    return None


def compare(rng, corrupt, folder, among=RECORDINGS):
    """Returns the kinds found."""
    recording = json.loads(rng.choice(among).read_text())
    corrupt(rng, recording, rng.choice([step for step in recording["steps"] if step["tables"]]))
    for step in recording["steps"]:  # The reference judges reads and writes, and not the books.
        del step["free_queue"], step["num_free"]
    path = folder / "corrupt.json"
    path.write_text(json.dumps(recording))
    findings = sim.audit(path).findings
    due = first_by_the_reference(path, recording)
    assert ((findings[0].step, {finding.kind for finding in findings}) if findings else None) == due
    return due[1] if due else set()


@given(rng=randoms)
def test_any_corruption_is_caught_at_the_same_step(tmp_path_factory, rng):
    compare(rng, rng.choice(CORRUPTIONS), tmp_path_factory.getbasetemp())


@pytest.mark.parametrize(
    ("corrupt", "kinds"),
    [
        (drop_the_zero_lists, {"stale-page"}),
        (release_a_block_early, {"wrong-read"}),
        (put_a_block_in_two_tables, {"pool-accounting", "wild-write", "wrong-read"}),
        (lengthen_a_prefix_hit, {"wrong-read"}),
        (shorten_a_table, {"wild-write", "wrong-read"}),
    ],
)
def test_each_corruption_does_get_caught(tmp_path, corrupt, kinds):
    among = [
        path for path in RECORDINGS if corrupt is not drop_the_zero_lists or "dtype" in path.stem
    ]
    found = Counter()
    for seed in range(60):
        found.update(compare(Random(seed), corrupt, tmp_path, among))
    assert min(found[kind] for kind in kinds) >= 5


@pytest.mark.parametrize(
    ("at", "edit", "claim"),
    [
        (1, lambda queue: [*queue, 1], "block 1 is in the free queue, but r0 still holds it"),
        (1, lambda queue: [*queue, 9], "block 9 is in the free queue twice"),
        (1, lambda queue: [*queue, 0], "the null block is in the free queue"),
        (1, lambda queue: queue[:-1], "block 63 has leaked: it is neither in a table nor"),
        (3, lambda queue: [block for block in queue if block != 2], "block 2 has leaked"),
    ],
)
def test_the_free_queue_is_held_to_the_tables(tmp_path, at, edit, claim):
    path = tmp_path / "out.json"
    sim.run(scenario([full()], [(6, 4)]), record=path)
    recording = json.loads(path.read_text())
    step = recording["steps"][at]
    step["free_queue"] = edit(step["free_queue"])
    step["num_free"] = len(step["free_queue"])
    path.write_text(json.dumps(recording))
    (found,) = sim.audit(path).findings
    assert (found.kind, found.step) == ("pool-accounting", at)
    assert found.message.startswith(claim)
