import gzip
import json
import tracemalloc
from contextlib import ExitStack
from random import Random

import pytest

import sim
from sim import textfile
from sim.config.workload import Workload
from sim.workload import objects, spool
from sim.workload.trace import Trace
from tests.workload.samples import ROWS, TIMED, UNTIMED, mooncake, read, rows

HEADER = "arrived_at,num_prefill_tokens,num_decode_tokens\n"


def shuffled(count):
    """Each prompt's length is its place in the file."""
    draw = Random(0).randrange
    return [(draw(count // 2), place, 1) for place in range(count)]


def as_csv(table):
    return HEADER + "".join(f"{time},{prompt},{output}\n" for time, prompt, output in table)


@pytest.mark.parametrize("limit", [None, 7, 300])
@pytest.mark.parametrize("order", [list, sorted])
def test_rows_on_disk_come_back_in_order_with_ties_as_written(save, monkeypatch, limit, order):
    monkeypatch.setattr(spool, "RUN_WEIGHT", 800)
    table = shuffled(1000)
    found = [prompt for _, prompt, _ in rows(save(as_csv(order(table))), limit)]
    assert found == [prompt for _, prompt, _ in sorted(table)][:limit]


def test_memory_does_not_follow_an_unsorted_trace(save, monkeypatch):
    monkeypatch.setattr(spool, "RUN_WEIGHT", 8 * 2048)
    monkeypatch.setattr(spool, "PIECES_IN_A_RUN", 32)

    def peak(count):
        path = save(as_csv(shuffled(count)))
        tracemalloc.start()
        with ExitStack() as cleanup:
            cleanup.callback(tracemalloc.stop)
            assert sum(1 for _ in Trace(Workload(trace=path), 0, cleanup).arrivals()) == count
            return tracemalloc.get_traced_memory()[1]

    assert peak(40_000) < 1.5 * peak(10_000)


def test_a_limit_does_not_need_the_rest_of_the_file(save):
    assert rows(save(gzip.compress(TIMED["vidur.csv"].encode())[:-8]), 2) == ROWS[:2]
    assert rows(save(TIMED["vidur.csv"] + "cut of"), 2) == ROWS[:2]


@pytest.mark.parametrize("name", [*TIMED, *UNTIMED])
def test_where_chunks_end_changes_nothing(save, monkeypatch, name):
    path = save("// é\r\n\r\n" + (TIMED | UNTIMED)[name].replace("\n", "\r\n"))
    whole = read(path)
    for size in (13, 14, 15, 31):
        monkeypatch.setattr(textfile, "_CHUNK_BYTES", size)
        assert read(path) == whole


def test_a_fault_far_into_a_json_file_has_its_line(save):
    with pytest.raises(sim.InputError, match="line 3001: not valid JSON"):
        rows(save(mooncake(*[(0, 5, 5, [1])] * 3000) + "{oops}\n" + TIMED["mooncake.jsonl"]))


def test_a_gzip_bomb_is_refused_by_every_reader(save):
    path = save(gzip.compress(b'{"a": "' + b"x" * (20 << 20), 6))
    for reader in (rows, sim.load, sim.audit):
        with pytest.raises(sim.InputError, match="unpacks to over 250 times its size"):
            reader(path)


def test_an_endless_line_or_object_is_refused(save, monkeypatch):
    with pytest.raises(sim.InputError, match="this is not text"):
        rows("/dev/zero")
    monkeypatch.setattr(objects, "MAX_OBJECT_CHARS", 1 << 20)
    with pytest.raises(sim.InputError, match="may have 1 MiB at most"):
        rows(save(json.dumps({"text_input": "x" * (2 << 20)})))
