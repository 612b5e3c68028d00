"""Every form of a review's report gives the same verdict, and keeps an engine's text as text."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from sim.findings import Finding
from sim.report.console import as_plain_text
from sim.report.review import behaviour_rows, review_junit, review_markdown, review_report
from sim.search.review.behaviour import Behaviour
from sim.search.review.diff import Block, Changed, Diff, Hunk
from sim.search.review.reviewing import gaps_in
from sim.search.review.sides import CHANGE
from sim.search.review.sorting import Standing
from sim.search.review.verdict import Entry, Review
from sim.status import Unchecked
from tests.support import command

HOSTILE = "<img src=x> [red]a | b\x1b[2J ]]>"
NEAR, FAR = (Block(CHANGE, "pool.py", line) for line in (3, 9))


def review_with(*standings, reached=(NEAR, FAR), cases=40):
    changed = [Changed(CHANGE, "pool.py", (b.line,), frozenset([b]), True) for b in (NEAR, FAR)]
    diff = Diff([Hunk("pool.py", (range(0), range(0)), tuple(changed))])
    review = Review("vllm", "vllm", ("main", HOSTILE), 0, diff=diff)
    review.tally.cases, review.tally.reached = cases, set(reached)
    review.behaviour = [
        Behaviour("chat", "preemptions", 4, 7),
        Behaviour("chat", "block_size", 8, 8),
    ]
    for standing in standings:
        finding = Finding(kind="crash", message=HOSTILE, source="vllm/pool.py:3 in take")
        review.entries[standing].append(Entry(finding, f"kvsan run {standing}.toml", None, "clean"))
    return review


@pytest.mark.parametrize(
    ("standings", "gaps", "status", "marks"),
    [
        ((), 0, 0, []),
        ((Standing.FIXED, Standing.EXISTING), 0, 0, ["skipped"]),
        ((Standing.EXISTING,), 1, 2, ["skipped", "error"]),
        (tuple(Standing), 1, 1, ["failure", "skipped", "error"]),
    ],
)
def test_only_a_new_fault_fails_and_a_gap_is_never_clean(standings, gaps, status, marks):
    review = review_with(*standings)
    review.unchecked += [Unchecked("a part", "look")] * gaps
    word = ("clean", "findings", "unchecked")[status]
    assert (review.exit_status, json.loads(json.dumps(review.to_json()))["status"]) == (
        status,
        word,
    )
    assert review_markdown(review).startswith(f"### kvsan review: {word}: ")
    assert f"\n{word}: " in as_plain_text(review_report(review))
    cases = ElementTree.fromstring(review_junit(review)).iter("testcase")
    assert [mark.tag for case in cases for mark in case if mark.tag != "system-out"] == marks


def test_each_form_has_the_replays_the_unreached_lines_and_what_behaves_differently():
    review = review_with(*Standing, reached=[NEAR])
    assert 'name="vllm/pool.py:9"' in review_junit(review)
    for text in (as_plain_text(review_report(review)), review_markdown(review)):
        wanted = [*(f"kvsan run {one}.toml" for one in Standing), "vllm/pool.py:9", "preemptions"]
        assert [one for one in wanted if one not in text] == []
        assert ("block size" in text, "\x1b" in text) == (False, False)
    assert "<img" not in MarkdownIt().enable("table").render(review_markdown(review))


@pytest.mark.parametrize(
    ("reached", "cases", "words"),
    [((NEAR,), 40, None), ((), 40, "no case reached"), ((NEAR, FAR), 29, "only 29 of the 30")],
)
def test_a_search_that_saw_too_little_is_unchecked(reached, cases, words):
    review = review_with(reached=reached, cases=cases)
    assert [words in gap.what for gap in gaps_in(review, review.diff)] == [True] * bool(words)


@pytest.mark.parametrize(("flags", "failures"), [("", 1), ("--fixed", 0)])
def test_fuzz_reports_in_markdown_and_as_junit(flags, failures, tmp_path):
    words = f"fuzz stale-page-reuse --cases=20 --max-failures=1 --jobs=1 --out={tmp_path} {flags}"
    done = command(f"{words} --format=markdown --junit={tmp_path}/fuzz.xml")
    suite = ElementTree.parse(tmp_path / "fuzz.xml").getroot()
    assert (done.status, int(suite.get("failures"))) == (failures, failures)
    assert (done.out.startswith("### kvsan fuzz"), "```sh" in done.out) == (True, bool(failures))


def test_a_loss_of_capacity_has_its_share_and_a_workload_that_fails_one_row():
    review = review_with()
    review.behaviour = [Behaviour("real", "token_capacity", 4_992_453, 3_952_093)]
    review.behaviour += [Behaviour("chat", one, 3, None) for one in ("preemptions", "pages_zeroed")]
    assert behaviour_rows(review) == [
        ["real", "token capacity", "4,990,000", "3,950,000 (-21%)"],
        ["chat", "workload", "runs", "fails"],
    ]


def test_a_checkout_answers_for_each_file_and_a_release_does_not():
    review = review_with()
    review.diff.kernels.append("csrc/cache.cu")
    (gap,) = gaps_in(review, review.diff)
    assert ("csrc/cache.cu" in gap.what, gaps_in(review, review.diff, False)) == (True, [])
