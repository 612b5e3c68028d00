"""A corpus carries cases to the next review, and leaves the user's own files alone."""

import pytest

from sim.errors import InputError
from sim.search.review import corpus as module
from sim.search.review.corpus import Corpus
from sim.search.review.exploring import Outcome, Pair
from sim.search.review.sorting import Standing
from tests.search.review.designs import MIXED, reviewed, side


def case(length):
    config = {"groups": MIXED, "num_blocks": 12}
    return {"config": config, "requests": [{"prompt": [[1, length]], "max_tokens": 1}]}


def pair(length, **blocks):
    reached = {f"{name}.py": frozenset(lines) for name, lines in blocks.items()}
    return Pair(case(length), (Outcome(True),) * 2, {"traffic": [length]}, ({}, reached))


def test_only_cases_that_reach_something_new_are_kept_and_the_relevant_ones_come_first(tmp_path):
    corpus = Corpus(tmp_path / "new", "toy")
    for one in (pair(1, a=[1]), pair(2, a=[1]), pair(3, a=[1], b=[1])):
        corpus.offer(one)
    corpus.save([case(4)])
    kept = Corpus(tmp_path / "new", "toy").to_replay(["b.py"])
    assert kept == [(case(4), {}), (case(3), {"traffic": [3]}), (case(1), {"traffic": [1]})]


def test_a_full_corpus_drops_old_cases_and_never_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MOST_CASES", 2)
    for length, failing in ((1, [case(9)]), (2, []), (3, [case(9)])):
        (corpus := Corpus(tmp_path, "toy")).offer(pair(length, a=[1]))
        corpus.save(failing)
    assert [one for one, _ in Corpus(tmp_path, "toy").to_replay([])] == [case(9), case(3)]


def test_a_scenario_in_the_folder_finds_a_fault_that_the_search_would_not(tmp_path):
    text = """
        config.num_blocks = 12
        config.groups = [
          { kind = "full", block_size = 8, dtype = "fp8" },
          { kind = "sliding", block_size = 4, window = 4 },
        ]
        requests = [{ prompt = [[1, 8]], max_tokens = 12 }]"""
    (tmp_path / "mine.toml").write_text(text)
    sides, plain = (side(), side(zeroing="mamba")), [{"kind": "full", "block_size": 4}]
    assert not reviewed(*sides, 10, groups=plain).close()[0][Standing.NEW]
    campaign = reviewed(*sides, 10, groups=plain, corpus=tmp_path)
    assert len(campaign.close()[0][Standing.NEW]) == 1
    campaign.corpus.save([])
    assert (tmp_path / "mine.toml").read_text() == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("<<<<<<< HEAD", "JSON is malformed"),
        ('{"version": 2, "scenario": {}}', "reads version 1"),
        ('{"version": 1, "scenario": {"config": 3}}', "config"),
    ],
)
def test_a_damaged_line_is_named(line, cause, tmp_path):
    (tmp_path / "toy.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=rf"toy.jsonl: line 2: .*{cause}"):
        Corpus(tmp_path, "toy")
