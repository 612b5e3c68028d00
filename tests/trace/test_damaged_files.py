"""Whatever is wrong with a file of events, the answer is a result or a message."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings

import sim
from tests.cases import randoms

SOURCES = ("stale-page-reuse", "ring-overwrite", "scratch-state-offloaded", "kv-scales-ignored")
VALUES = (None, -1, 0, 1, 3, 7, 10**30, 1.5, "", "device", True, [], [0], [-2], [[1]], {})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    for name in SOURCES:
        sim.run(name, events=folder / name, keep_going=True)
    return folder


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=600)
@given(rng=randoms)
def test_no_change_to_a_value_ends_in_a_traceback(files, rng):
    lines = [json.loads(one) for one in (files / rng.choice(SOURCES)).read_text().splitlines()]
    holder, key = rng.choice([*places(rng.choice([lines[0], *[rng.choice(lines)] * 3]))])
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(VALUES)
    (files / "damaged.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with suppress(sim.InputError):
        assert sim.audit(files / "damaged.jsonl", keep_going=True).exit_status in (0, 1, 2)
