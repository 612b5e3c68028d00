"""These tests use the page in real Chromium, as a lecturer would."""

import re
from collections import defaultdict
from xml.etree import ElementTree

import pytest

import sim
from sim.config.bundled import bundled_scenarios
from tests.report.page.pages import (
    BUSY,
    FLAWS,
    HEADLINE_FAULTS,
    LAPTOP,
    PHONE,
    page_of_block,
    saved,
    shown_step,
    texts,
    write,
)
from tests.report.page.sparse import SPARSE, events_file
from tests.support import ROOT, full, sliding

PROJECTOR = 1920, 1080


def exported(tab, button="Save SVG"):
    with tab.expect_download() as download:
        tab.get_by_role("button", name=button).first.click()
    return ElementTree.parse(download.value.path()).getroot()


def labels(figure):
    return ["".join(node.itertext()) for node in figure.iter("{http://www.w3.org/2000/svg}text")]


def test_the_ring_fault_can_be_taught_from_the_page(browse, lesson):
    tab = browse(lesson("ring-overwrite"))
    faulty, fixed = ".side:first-child", ".side:last-child"
    assert shown_step(tab) == "Step 2"
    assert "its rejected draft at 12 overwrote it" in tab.locator("#story h2").inner_text()
    assert texts(tab, f"{faulty} .rings .bad") == ["✕ 8, but slot 0 holds draft 12"]
    assert texts(tab, f"{fixed} .rings .bad") == []
    assert "✓ 8, in slot 0" in texts(tab, f"{fixed} .rings .good")

    tab.get_by_role("button", name="position 12 lands in slot 0").click()
    assert shown_step(tab) == "Step 1"
    assert texts(tab, f"{faulty} .wheel .mono") == ["8", "5", "6", "7", "12", "9", "10", "11"]
    assert tab.locator(f"{faulty} .wheel .rejected").count() == 3
    assert "9 to slot 1, 10 to slot 2, 11 to slot 3, 12 to slot 0" in texts(tab, ".events")[0]

    tab.locator(f"{faulty} [data-slot='0']").first.click()
    assert [" ".join(line.split()) for line in tab.locator("#history li").all_inner_texts()] == [
        "step 0 r0 takes the block for ring bf16",
        "step 0 r0 writes position 8 as bf16",
        "step 1 r0 reads it as position 8",
        "step 1 r0 writes position 12, a draft that is rejected",
        "step 2 ✕ r0 reads it as position 8",
        "step 2 r0 writes position 12 as bf16",
    ]
    tab.locator("#history").get_by_role("button", name="step 0").first.click()
    assert shown_step(tab) == "Step 0"
    tab.keyboard.press("Escape")
    assert not tab.locator("#history").is_visible()


def test_keys_the_slider_and_links_move_through_the_steps(browse, lesson):
    tab = browse(lesson("stale-page-reuse"), "#step=1&view=1")
    assert (shown_step(tab), texts(tab, ".side h3")) == ("Step 1", ["Fixed"])
    for key, step in [
        ("ArrowRight", "Step 2"),
        ("]", "Step 3"),
        ("[", "Step 2"),
        ("Home", "Start-up"),
        ("ArrowLeft", "Start-up"),
        ("End", "Step 11"),
        ("f", "Step 3"),
        ("d", "Step 0"),
    ]:
        tab.keyboard.press(key)
        assert shown_step(tab) == step, key
    assert [line.split()[-5:] for line in texts(tab, ".differs")] == [
        ["1,", "2,", "3", "are", "zeroed"]
    ]
    tab.get_by_role("slider").fill("6")
    assert shown_step(tab) == "Step 5"
    tab.get_by_role("slider").press("ArrowRight")
    assert shown_step(tab) == "Step 6"
    assert texts(tab, ".side.over .side-head p") == ["This run stopped at its finding, in step 3."]


def test_a_slot_remembers_the_other_format_that_had_its_bytes(browse, lesson):
    tab = browse(lesson("stale-page-reuse"))
    page = page_of_block(tab, 2)
    page.click(position={"x": page.bounding_box()["width"] * 21.5 / 32, "y": 5})
    story = tab.locator("#history").inner_text()
    assert "Block 2, slot 21" in story
    assert re.search("writes position 10 as bf16.*gives up.*✕ r0 loads it as fp8", story, re.DOTALL)


@pytest.mark.parametrize("name", HEADLINE_FAULTS)
def test_a_headline_fault_is_on_the_first_screen(name, browse, tmp_path):
    path, _ = write(tmp_path, f"run {name}")
    tab = browse(path)
    for width, height in (LAPTOP, PROJECTOR):
        tab.set_viewport_size({"width": width, "height": height})
        mark = tab.locator(".side:first-child .culprit").first.bounding_box()
        assert mark["y"] + mark["height"] < tab.locator("#transport").bounding_box()["y"]
        assert tab.evaluate("() => document.documentElement.scrollWidth") <= width
    assert tab.locator(".side:last-child .culprit").count() == 0


def test_a_large_page_with_little_in_it_still_says_what(browse, tmp_path):
    tab = browse(write(tmp_path, "run ring-overwrite --variant 5-drafts-on-848")[0], "#step=1")
    assert "◂ 0\N{EN DASH}9, rejected 10\N{EN DASH}14" in texts(tab, ".block text")


def test_a_race_is_two_jobs_on_two_streams_with_no_wait_between_them(browse, lesson):
    faulty, fixed = ".side:first-child .streams", ".side:last-child .streams"
    tab = browse(lesson("zeroing-races-transfer"))
    assert texts(tab, f"{faulty} .inverse") == ["zero", "load r0"]
    assert texts(tab, f"{fixed} .inverse") == ["load r0"]
    zeroing, load = (one.bounding_box() for one in tab.locator(f"{faulty} .culprit").all())
    assert (zeroing["x"], zeroing["y"] < load["y"]) == (load["x"], True)
    tab = browse(lesson("zeroing-races-offload"))
    assert [tab.locator(f"{side} .wait").count() for side in (faulty, fixed)] == [0, 1]


def test_every_kind_of_finding_can_be_read_on_a_laptop_and_on_a_phone(browse, lesson):
    """A page costs Chromium more than a document does, so each kind of finding is tried twice."""
    kinds = defaultdict(list)
    for name in bundled_scenarios():
        kinds[sim.load(name).expect.outcome].append(name)
    for size, place in ((LAPTOP, 0), (PHONE, -1)):
        for name in (names[place] for names in kinds.values()):
            assert browse(lesson(name), size=size).evaluate(FLAWS) == [], name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_from_its_ground(scheme, browse, lesson):
    tab = browse(lesson("stale-page-reuse"), scheme=scheme)
    inks, ground = tab.evaluate("""() => [
      [...document.querySelectorAll("main text:not(.inverse)")]
        .map((label) => getComputedStyle(label).fill),
      getComputedStyle(document.querySelector(".side")).backgroundColor]""")

    def luminance(colour):
        linear = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    assert (luminance(ground) > 0.5) == (scheme == "light")
    ratios = [luminance(ink) / luminance(ground) for ink in set(inks)]
    assert min(max(ratio, 1 / ratio) for ratio in ratios) > 4.5
    tab.keyboard.press("t")
    assert (
        tab.evaluate("() => getComputedStyle(document.querySelector('.side')).backgroundColor")
        != ground
    )


def test_the_figure_in_the_readme_is_what_the_page_exports(browse, lesson):
    """scripts/figure writes it afresh."""
    figure = exported(browse(lesson("stale-page-reuse")))
    stored = ElementTree.parse(ROOT / "docs/figure.svg").getroot()
    assert (labels(figure), figure.get("viewBox")) == (labels(stored), stored.get("viewBox"))
    assert not [node for node in figure.iter() if {"class", "style"} & node.attrib.keys()]
    assert "url(#hatch)" in [node.get("fill") for node in figure.iter()]


def test_a_long_run_has_charts_that_lead_to_its_findings(browse, tmp_path):
    path, told = write(
        tmp_path, f"run {saved(tmp_path, BUSY)} --set design.zeroing=never --keep-going"
    )
    tab = browse(path)
    tab.locator("#finding-7").click()
    assert shown_step(tab) == f"Step {told['findings'][7]['step']}"
    assert tab.locator(".side:first-child .pool .culprit").count() > 0
    assert f"{told['stats']['preemptions']} in all" in labels(exported(tab, "Save charts"))
    assert tab.evaluate(FLAWS) == []


def test_the_kernels_verdict_is_told_for_both_designs(browse, tmp_path, device):
    if not device:
        pytest.skip("needs torch and Triton")
    path, told = write(tmp_path, "run ring-overwrite --cross-check")
    tab = browse(path)
    story = tab.locator("#story").inner_text()
    assert "Kernels: confirmed on kvsan's kernels" in story
    assert told["cross_check"]["message"] in story
    assert texts(tab, ".evidence") == ["confirmed on kvsan's kernels", "clean on kvsan's kernels"]


def test_a_users_text_stays_text(browse, tmp_path):
    name = "</script><b id=x>&amp;$data\x07"
    document = {
        "name": f"</title>{name}",
        "description": f"<img src=x> {name}",
        "config": {"num_blocks": 16, "groups": [full(32, "fp8"), sliding(16, 16)]},
        "design": {"zeroing": "never"},
        "requests": [{"id": name, "prompt": [[100, 30]], "max_tokens": 12}],
    }
    tab = browse(write(tmp_path, f"run {saved(tmp_path, document)}")[0])
    page_of_block(tab, 2).click()
    for place in ("#masthead h1", "#masthead p", "#story h2", ".events li", "#history li"):
        assert name in texts(tab, place)[0]
    assert tab.locator("#x, img").count() == 0
    assert name[:-1] in labels(exported(tab))[0]


def test_charts_side_by_side_share_their_axes(browse, lesson):
    tab = browse(lesson("zeroing-races-transfer"))
    axes = ".charts .tick"
    faulty, fixed = (texts(panel, axes) for panel in tab.locator("#course .panel").all())
    assert faulty == fixed != []
    tab.keyboard.press("v")
    assert texts(tab, axes) != faulty


@pytest.mark.parametrize("name", ["学生のリクエスト🙂二番目", "🙂" * 9])
def test_a_wide_name_keeps_to_its_place(name, browse, tmp_path):
    tab = browse(write(tmp_path, f"run ring-overwrite --set requests.0.id={name}")[0])
    for label, room in (
        (".batch .strong", 80),
        (".rings text.strong.middle", 54),
        (".table > text", 128),
    ):
        shown = tab.locator(label).first
        assert shown.text_content().startswith(name[0])
        assert shown.evaluate("(label) => label.getComputedTextLength()") <= room, label
    assert tab.evaluate("(name) => widthOf(clipped(name, 70))", name) <= 9


def test_an_unchecked_verdict_is_no_plain_yes(browse, tmp_path):
    tab = browse(write(tmp_path, "run stale-page-reuse --set requests=[]")[0])
    assert "no requests" in tab.locator("#story").inner_text()
    assert (tab.locator(".badge.clean").count(), tab.locator(".badge.unchecked").count()) == (0, 2)


def test_a_page_with_no_steps_offers_no_keys_for_them(browse, tmp_path):
    tab = browse(write(tmp_path, "run stale-page-reuse --set kernel.backend=flashmla")[0])
    assert texts(tab, "kbd") == ["T"]


def test_a_sparse_file_of_events_is_drawn_in_every_step(browse, tmp_path):
    tab = browse(write(tmp_path, f"audit {events_file(tmp_path, SPARSE)} --keep-going")[0])
    assert tab.evaluate(FLAWS, [*range(-1, 5)]) == []
    tab.keyboard.press("f")
    assert {"compute", "side", "pcie"} <= set(texts(tab, ".streams text"))
    assert tab.locator(".streams .culprit").count() == 2
    page_of_block(tab, 1).click()
    assert "a store sends it to the cpu pool" in tab.locator("#history").inner_text()
