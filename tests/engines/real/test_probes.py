"""Probes tell exactly which statements run, and change nothing else."""

import ast
import sys
import traceback
from dataclasses import replace
from importlib import import_module

import pytest

from sim.engines.real.probes import Importer
from sim.engines.real.releases import Releases
from sim.engines.real.statements import statements_of
from sim.engines.vllm import project
from tests.engines.real.repos import write

SOURCE = '''\
"""A module."""
from __future__ import annotations
LIMIT = 3

class Pool:
    def take(self, count):
        """A method."""
        global LIMIT
        taken = []
        for number in range(count):
            if number == 1:
                continue
            elif number > LIMIT:
                break
            taken.append(number)
        else:
            taken.append(None)
        try:
            if count == 2:
                raise KeyError(count)
            taken.append("fine")
        except KeyError:
            return taken
        match count:
            case 0:
                def inner():
                    return 0
                taken.append(inner)
            case 9:
                return 1 / 0
        return len(taken)
'''


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    table = project.Path(project.__file__).with_name("releases.toml")
    toy = replace(
        project.PROJECT, releases=Releases("toy", "Toy", table), parts={"core": ("core/*",)}
    )

    def forget():
        for name in [one for one in sys.modules if one.partition(".")[0] == "toy"]:
            del sys.modules[name]

    def load(folder, text=SOURCE):
        forget()
        files = {"toy/__init__.py": "", "toy/core/pool.py": text, "toy/core/unused.py": "a = 1"}
        monkeypatch.syspath_prepend(write(tmp_path / folder, files))
        return Importer(toy, traces=True), import_module("toy.core.pool")

    yield load
    forget()


@pytest.mark.parametrize("count", [0, 1, 2, 3, 6])
def test_the_blocks_that_ran_hold_just_the_statements_that_a_tracer_sees(count, load):
    importer, pool = load("a")
    importer.recent_blocks()
    seen, plain = set(), {}
    exec(compile(SOURCE, "plain", "exec"), plain)

    def trace(frame, event, _):
        seen.add(frame.f_lineno if event == "line" else None)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    expected = plain["Pool"]().take(count)
    sys.settrace(before)
    assert pool.Pool().take(count) == expected
    blocks, statements = importer.recent_blocks()["core/pool.py"], statements_of(ast.parse(SOURCE))
    runs = [one for one in statements if one.function and not isinstance(one.node, ast.Global)]
    ran = {one.node.lineno for one in runs if one.block in blocks}
    assert ran == seen & {one.node.lineno for one in runs}
    assert importer.recent_blocks() == {}


def test_docstrings_and_line_numbers_stay_and_a_second_copy_shares_its_bytecode(load, tmp_path):
    for folder in ("a", "b"):
        importer, pool = load(folder)
        with pytest.raises(ZeroDivisionError) as caught:
            pool.Pool().take(9)
        frame = traceback.extract_tb(caught.tb)[-1]
        assert (frame.filename, frame.line) == (
            f"{tmp_path}/{folder}/toy/core/pool.py",
            "return 1 / 0",
        )
        assert (pool.__doc__, pool.Pool.take.__doc__) == ("A module.", "A method.")
    assert len([*(tmp_path / "cache/kvsan/python").iterdir()]) == 1
    files = importer.coverage().files
    assert 0 < len(files["core/pool.py"].reached) < files["core/pool.py"].total
    assert files["core/unused.py"] == ("core", frozenset(), 1)
    assert load("c", SOURCE.replace("LIMIT = 3", "LIMIT = 4"))[1].LIMIT == 4
