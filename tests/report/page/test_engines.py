"""These are the pages of real engines: their source lines, `check`'s remedy, and `review`."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import sim
from sim.report.page import html
from sim.report.page.deployments import caveats
from sim.report.page.document import compose
from sim.report.page.excerpts import excerpt
from sim.report.page.review import ReviewedFault, write_review_page
from sim.report.page.subjects import audit_side, run_side
from sim.result import CrossCheck
from sim.search.check.verdict import Remedy
from sim.search.runner import Options
from tests import connector
from tests.report.page.pages import FLAWS, LAPTOP, PHONE, document_of, shown_step, texts


def side_of(name, fixed=False, **settings):
    return run_side(sim.load(name, fixed=fixed, settings=settings), Options())


def page_of(folder, sides, advice=()):
    html.write_page(folder / "page.html", compose(sides, "", "kvsan check", advice))
    return folder / "page.html"


def changed(side, **fields):
    return replace(side, result=replace(side.result, **fields))


@pytest.fixture
def package(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/slots.py").write_text("def write():\n    a = 1\n    slot = <b>a</b> + 1\n")
    (tmp_path / "secret.py").write_text("key = 1\n")
    return str(tmp_path / "vllm")


def test_a_finding_quotes_its_line_and_sets_both_addresses_side_by_side(package, browse, tmp_path):
    side = audit_side(connector.events_file(tmp_path, connector.split_row(True)), None, Options())
    finding = replace(side.result.findings[0], source="vllm/slots.py:3 in write")
    path = page_of(tmp_path, [changed(side, findings=(finding,), vllm_path=package)])
    for size, scheme in ((LAPTOP, "light"), (PHONE, "dark")):
        tab = browse(path, size=size, scheme=scheme)
        assert texts(tab, ".excerpt .blamed") == ["▸3    slot = <b>a</b> + 1"]
        wrong, right = (tab.locator(f".addresses .{one}") for one in ("wrong", "right"))
        assert "block 2, slot 8" in wrong.inner_text()
        assert "block 1, slot 11" in right.inner_text()
        assert wrong.bounding_box()["y"] == right.bounding_box()["y"]


@pytest.mark.parametrize(
    "source",
    ["secret.py:1", "vllm/../secret.py:1", "vllm/slots.py:99", "vllm/none.py:1", "?", None],
)
def test_only_a_line_of_the_engine_is_quoted(source, package):
    assert excerpt(source, package) is None


def test_the_three_kinds_of_evidence_read_and_look_different(browse, tmp_path):
    side, seen = side_of("stale-page-reuse"), {}
    ran = {"device": "interpreter", "launches": 1, "reads": 1, "whole_run": True, "message": ""}
    for verdict, on in (("confirmed", "kvsan"), ("confirmed", "vllm 1.0"), ("latent", None)):
        check = CrossCheck(**ran, verdict=verdict, kernels="vllm 1.0", confirmed_on=on)
        tab = browse(page_of(tmp_path, [changed(side, cross_check=check)]))
        badge = tab.locator(".evidence")
        seen[badge.inner_text()] = badge.evaluate("(one) => getComputedStyle(one).color")
        assert "latent on vLLM" in tab.locator("#story").inner_text()
    assert list(seen) == [
        "confirmed on kvsan's kernels",
        "confirmed on vLLM 1.0's own Triton kernels",
        "latent on vLLM 1.0's own Triton kernels",
    ]
    assert len(set(seen.values())) == 3


@pytest.mark.parametrize(
    ("leaves", "capacity", "blocks", "words"),
    [
        (None, 1000, 16, None),
        ("stall", 1000, 16, "still meets a stall"),
        (None, 999, 16, "may not fit the GPU"),
        (None, 1000, 20, "do not fit 15 blocks now, so they ran on 19"),
    ],
)
def test_a_remedy_that_does_not_fit_or_leaves_a_fault_has_a_caveat(leaves, capacity, blocks, words):
    plan = SimpleNamespace(capacity_range=(capacity, 5000), config={"max_model_len": 1000})
    sides = (side_of("stale-page-reuse", True, **{"config.num_blocks": n}) for n in (16, blocks))
    told = list(caveats(Remedy(drop="--flag", leaves=leaves), plan, *sides))
    assert [words in one for one in told] == [True] * bool(words)


def test_a_deployment_has_one_remedy_and_a_caveat_is_not_green(browse, tmp_path):
    given, fixed = (side_of("stale-page-reuse", fixed) for fixed in (False, True))
    sides = [replace(given, test_pool="A test pool."), replace(fixed, caveat="It may not fit.")]
    tab = browse(page_of(tmp_path, sides, [("remedy", "vLLM 1.0")]), scheme="dark")
    assert [one for one in texts(tab, "#story p") if "Remedy" in one] == ["Remedy: vLLM 1.0"]
    assert (tab.locator(".badge.clean").count(), texts(tab, ".side-head p")) == (
        0,
        ["A test pool.", "It may not fit."],
    )
    assert "TEST POOL" in texts(tab, ".side:first-child .heading")


def review(folder, faults):
    write_review_page(
        folder / "review.html",
        base="0.1",
        change="<i>mine</i>",
        status="findings",
        headline="1 new fault",
        faults=faults,
        behaviour=[("hit rate", "30%", "30%"), ("preemptions", "4", "7")],
        unreached=[("vllm/pool.py", [(3, 5), (9, 9)])],
    )
    return folder / "review.html"


def fault(standing, name=None):
    runs = name and (side_of(name, standing == "new"), side_of(name, standing == "fixed"))
    about = {"kind": name or "stall", "message": "<img src=x>", "source": None, "replay": "kvsan"}
    return ReviewedFault(standing=standing, runs=runs, **about)


@pytest.fixture(scope="module")
def faults():
    old = [fault("existing")] * 3
    return [*old, fault("fixed", "ring-overwrite"), fault("new", "stale-page-reuse")]


def test_a_review_shows_each_fault_on_the_base_beside_the_change(faults, browse, tmp_path):
    tab = browse(path := review(tmp_path, faults))
    assert texts(tab, "#review > .panel h3") == ["New: 1", "Fixed: 1", "Already there: 3"]
    assert (tab.locator(".faults li:visible").count(), tab.locator("img, i").count()) == (2, 0)
    assert texts(tab, "tr.differs > *") == ["≠ preemptions", "4", "7"]
    assert texts(tab, ".unreached li") == ["vllm/pool.py 3\N{EN DASH}5, 9"]
    sides = ".side h3, .side .badge"
    assert texts(tab, sides) == ["Base", "✓ clean", "Change", "✕ stale-page"]
    assert ("leftovers" in texts(tab, "#story h2")[0], shown_step(tab)) == (True, "Step 3")

    tab.get_by_role("button", name="Step through it").click()
    tab.keyboard.press("ArrowLeft")
    link = tab.url[tab.url.index("#") :]
    tab = browse(path, link, size=PHONE, scheme="dark")
    assert texts(tab, sides) == ["Base", "✕ ring-overwrite", "Change", "✓ clean"]
    assert (shown_step(tab), tab.evaluate(FLAWS, [1])) == ("Step 1", [])


@pytest.mark.parametrize("count", [0, 1])
def test_a_review_with_no_run_has_no_steps(count, browse, tmp_path):
    tab = browse(review(tmp_path, [fault("new")] * count))
    tab.keyboard.press("ArrowRight")
    assert texts(tab, "#review h3")[0] == f"New: {count or 'none'}"
    assert tab.locator("#run:visible, #transport:visible").count() == 0


def test_a_review_past_its_size_keeps_every_fault(faults, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MAX_DATA_BYTES", 0)
    kept = document_of(review(tmp_path, faults))["review"]["faults"]
    assert [one["standing"] for one in kept] == ["new", "fixed", *["existing"] * 3]
    assert [side["frames"] for side in kept[0]["run"]["sides"]] == [[], []]
