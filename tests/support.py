"""Helpers shared by the tests."""

import shlex
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import pytest

from sim.cli import main
from sim.config.load import parse
from sim.engines.builtin.assembly import assemble
from sim.engines.layout import resolve
from sim.engines.worker import Server
from sim.workload.feed import Feed

ROOT = Path(__file__).parents[1]
RECORDINGS = sorted((ROOT / "tests/data/recordings").glob("*.json"))


def start_engine(scenario, row_by_row=True):
    """An engine, and the iterator over its Steps."""
    feed = Feed(scenario, ExitStack())
    engine = assemble(scenario, resolve(scenario), feed.step_us, row_by_row)
    return engine, engine.steps(feed.requests())


def events_of(scenario, row_by_row=True):
    """The Start of a run on the built-in engine, and the iterator over each step's events."""
    server = Server(scenario, resolve(scenario), tells_of_cache=True)
    return server.start, server.events(start_engine(scenario, row_by_row)[1])


def scenario(groups, requests=(), *, num_blocks=64, design=None, kernel=None, **config):
    """Requests may be (prompt length, max_tokens) pairs; those share no tokens."""
    listed = [
        {"prompt": [[1000 * (index + 1), entry[0]]], "max_tokens": entry[1]}
        if isinstance(entry, tuple)
        else entry
        for index, entry in enumerate(requests)
    ]
    return parse(
        {
            "config": {"groups": groups, "num_blocks": num_blocks, **config},
            "design": design or {},
            "kernel": kernel or {},
            "requests": listed,
        }
    )


def full(block_size=4, dtype="bf16"):
    return {"kind": "full", "block_size": block_size, "dtype": dtype}


def sliding(block_size=4, window=8, dtype="bf16"):
    return {"kind": "sliding", "block_size": block_size, "window": window, "dtype": dtype}


def mamba(block_size=None, **keys):
    return {"kind": "mamba", "block_size": block_size, **keys}


def ring(capacity=None, ratio=4, dtype="bf16"):
    return {"kind": "ring", "block_size": capacity, "compress_ratio": ratio, "dtype": dtype}


def spelled_tokens(scenario):
    """Each request's prompt and more than enough output, worked out without `sim`."""
    runs = [(*spec.prompt, (spec.out_base, 128)) for spec in scenario.requests]
    spelled = [[first + n for first, count in own for n in range(count)] for own in runs]
    return dict(zip(scenario.request_ids, spelled, strict=True))


class Unroller:
    """Spells Steps out as a recording does, with whole tables."""

    def __init__(self, num_groups):
        self.num_groups = num_groups
        self.tables = {}

    def unroll(self, step):
        for request in step.aborted + step.preempted:
            self.tables.pop(request, None)
        for row in step.rows:
            if row.admitted:
                self.tables[row.request] = [[] for _ in range(self.num_groups)]
        for drop in step.drops:
            table = self.tables[drop.request][drop.group]
            table[drop.start : drop.stop] = [0] * len(table[drop.start : drop.stop])
        for new in step.new_blocks:
            table = self.tables[new.request][new.group]
            table += [0] * (new.column - len(table))
            table[new.column : new.column + len(new.blocks)] = new.blocks
        names = ("computed", "tokens", "drafts", "admitted", "samples", "accepted")
        rows = [
            {"id": row.request.id, **{name: getattr(row, name) for name in names}}
            for row in step.rows
        ]
        record = {
            "step": step.index,
            "aborted": [request.id for request in step.aborted],
            "scheduled": rows,
            "tables": {
                request.id: [list(table) for table in tables]
                for request, tables in self.tables.items()
            },
            "zero": list(step.zero),
            "copies": [list(pair) for pair in step.copies],
            "preempted": [request.id for request in sorted(step.preempted, key=lambda r: r.index)],
            "finished": [request.id for request in step.finished],
        }
        for request in step.finished:
            self.tables.pop(request, None)
        return record


class Ran(NamedTuple):
    status: int
    out: str
    err: str


def command(arguments):
    """Run the command line in this process."""
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err), chdir(ROOT), pytest.raises(SystemExit) as stop:
        main(shlex.split(arguments))
    return Ran(stop.value.code, out.getvalue(), err.getvalue())
