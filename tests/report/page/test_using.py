"""The page works as a link, by keyboard and on a phone, and its charts can be read and clicked."""

import re

import pytest

from tests.report.page.pages import (
    BUSY,
    FLAWS,
    LAPTOP,
    PHONE,
    page_of_block,
    saved,
    shown_step,
    texts,
    write,
)

STALE, RING = "stale-page-reuse", "ring-overwrite"
in_both_schemes = pytest.mark.parametrize("scheme", ["light", "dark"])

IS_IN_SIGHT = """(node) => {
  const box = node.getBoundingClientRect();
  return [box.top + 2, box.bottom - 2].every((y) => {
    const top = document.elementFromPoint(box.left + box.width / 2, y);
    return node.contains(top) || Boolean(node.closest("svg")?.contains(top));
  });
}"""


@pytest.fixture(scope="module")
def long_page(tmp_path_factory):
    """The faulty run stops within its first steps, and the sound one takes over a thousand."""
    folder = tmp_path_factory.mktemp("long")
    return write(folder, f"run {saved(folder, BUSY)} --set design.zeroing=never")[0]


def shown(tab):
    history = texts(tab, "#history:not([hidden]) h3")
    return shown_step(tab), texts(tab, ".side h3"), history, texts(tab, "#story h2")


def focused(tab):
    return tab.evaluate("() => document.activeElement.ariaLabel ?? document.activeElement.id")


def test_the_address_opens_what_is_shown_and_back_undoes_each_move(browse, lesson):
    tab = browse(lesson(RING))
    seen = [shown(tab)]
    for move in (
        lambda: tab.keyboard.press("ArrowLeft"),
        lambda: tab.get_by_role("button", name="Fixed", exact=True).click(),
        lambda: tab.locator("[data-slot='4']").first.click(),
        lambda: tab.get_by_role("slider").fill("5"),
    ):
        move()
        assert shown(tab) not in seen
        seen.append(shown(tab))
    link = tab.url[tab.url.index("#") :]
    for earlier in seen[-2::-1]:
        tab.go_back()
        tab.wait_for_function("() => travel.link === linkOfState()")
        assert shown(tab) == earlier
    assert shown(browse(lesson(RING), link)) == seen[-1]
    assert seen[-1][:3] == ("Step 4", ["Fixed"], ["Block 2, slot 4 · Fixed "])


def test_the_address_names_the_finding_and_a_held_key_makes_one_entry(browse, lesson):
    tab = browse(lesson(f"{RING} --keep-going"))
    opening = shown(tab)
    tab.locator("#finding-1").click()
    second, link = shown(tab), tab.url[tab.url.index("#") :]
    entries = tab.evaluate("history.length")
    for _ in range(5):
        tab.keyboard.down("ArrowLeft")
    tab.keyboard.up("ArrowLeft")
    assert tab.evaluate("history.length") <= entries + 2
    assert f"step={shown_step(tab).split()[1]}" in tab.url
    assert shown(browse(lesson(f"{RING} --keep-going"), link)) == second != opening


def test_an_address_that_makes_no_sense_opens_on_the_finding(browse, lesson):
    opening = shown(tab := browse(lesson(STALE)))
    for link in (
        "step=x&view=7&finding=9&fault=2",
        "side=5&block=2&slot=1",
        "block=999&slot=1",
        "block=2&slot=32",
        "block=2&slot=-1&of=0",
        "pool=__proto__&block=2&slot=1&finding=length",
    ):
        tab.evaluate("(link) => { history.replaceState(null, '', link); followLink() }", f"#{link}")
        assert shown(tab) == opening, link


@in_both_schemes
@pytest.mark.parametrize(
    ("name", "control", "key", "start"),
    [(STALE, "block 2", "Enter", 1), (RING, "ring as read, block 2", "Space", 0)],
)
def test_the_focused_slot_opens_and_gets_the_focus_back(
    name, control, key, start, scheme, browse, lesson
):
    tab = browse(lesson(name), scheme=scheme)
    step = shown_step(tab)
    tab.get_by_role("button", name=f"{control}, slot {start}", exact=True).first.focus()
    for pressed in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        tab.keyboard.press(pressed)
    assert (shown_step(tab), tab.locator(".focused").count()) == (step, 1)
    tab.keyboard.press(key)
    assert texts(tab, "#history h3")[0].startswith(f"Block 2, slot {start + 2} ")
    for pressed in ("Tab", "Space", "ArrowLeft", "Escape"):
        tab.keyboard.press(pressed)
    assert focused(tab) == f"{control}, slot {start + 1}"
    assert (tab.locator("#history").is_visible(), shown_step(tab) != step) == (False, True)


def test_no_control_loses_the_focus_when_it_is_used(browse, lesson):
    tab = browse(lesson(STALE), "#block=2&slot=1")
    lost = tab.evaluate("""() => [...document.querySelectorAll("button")].flatMap((_, place) => {
      history.replaceState(null, "", "#block=2&slot=1");
      followLink();
      const button = document.querySelectorAll("button")[place];
      if (button.textContent.startsWith("Save")) return [];
      button.focus();
      button.click();
      return document.activeElement === document.body ? [button.textContent] : [];
    })""")
    assert lost == []


def test_the_arrows_still_step_after_a_click_on_a_slot(browse, lesson):
    tab = browse(lesson(STALE))
    page_of_block(tab, 2).click()
    tab.keyboard.press("ArrowLeft")
    assert shown_step(tab) == "Step 2"


@in_both_schemes
def test_a_phone_shows_the_faulty_line_and_its_slot(scheme, browse, lesson):
    for name, slot in ((STALE, 21), (RING, 0)):
        tab = browse(lesson(name), size=PHONE, scheme=scheme)
        assert tab.locator(".plot button").last.evaluate(IS_IN_SIGHT)
        bar, slots = page_of_block(tab, 2), {STALE: 32, RING: 4}[name]
        bar.click(position={"x": bar.bounding_box()["width"] * (slot + 0.5) / slots, "y": 8})
        assert tab.locator("#history .faulty").evaluate(IS_IN_SIGHT)
        assert tab.locator(".pool .chosen").evaluate(IS_IN_SIGHT)


def test_figures_are_drawn_afresh_for_any_width(browse, lesson):
    tab = browse(lesson(RING))
    for width in (340, 640, 920, 1100):
        tab.set_viewport_size({"width": width, "height": 700})
        tab.wait_for_function("""() => [...document.querySelectorAll("main svg")].every(
          (one) => one.getBoundingClientRect().width >= one.viewBox.baseVal.width)""")
        assert tab.evaluate(FLAWS, [2]) == [], width


@pytest.mark.parametrize(
    ("name", "read_as"),
    [("written-e4m3-read-e5m2", "fp8_e5m2"), ("prefill-ignores-scales", "default scale 1")],
)
def test_the_layers_table_says_how_a_layer_is_read(name, read_as, browse, lesson):
    for size, scheme in ((LAPTOP, "light"), (PHONE, "dark")):
        tab = browse(lesson(name), size=size, scheme=scheme)
        table = " ".join(texts(tab, ".side:first-child .codecs text"))
        assert "read as" in table.lower()
        assert read_as in " ".join(texts(tab, ".side:first-child .codecs .bad")).split("✕")[-1]
        assert tab.evaluate(FLAWS, [None]) == []


def test_an_early_fault_is_charted_beside_the_start_of_its_fix(browse, long_page):
    for size, scheme in ((LAPTOP, "dark"), (PHONE, "light")):
        tab = browse(long_page, size=size, scheme=scheme)
        faulty, sound, whole = panels = tab.locator("#course .panel").all()
        for panel in panels:
            area, plot = (panel.locator(one).bounding_box() for one in (".area[d]", ".target"))
            assert (area["width"] > 0.9 * plot["width"], area["height"] > 45) == (True, True)
        assert texts(faulty, ".heading") == texts(sound, ".heading") == texts(whole, ".heading")
        ticks = ".tick"
        assert texts(faulty, ticks) == texts(sound, ticks) != texts(whole, ticks)
        assert tab.evaluate(FLAWS, [None]) == []


def click_chart(tab, place, share):
    chart = tab.locator(".charts .target").nth(place)
    chart.click(position={"x": chart.bounding_box()["width"] * share, "y": 40})
    return tab.locator("#notice").inner_text()


def test_a_click_on_a_chart_shows_that_step_or_says_why_not(browse, long_page, lesson):
    tab = browse(long_page)
    last = tab.evaluate("page.doc.sides[1].last_step")
    notice = click_chart(tab, 2, 0.75)
    asked = int(re.match(r"Step ([\d,]+) is not drawn", notice)[1].replace(",", ""))
    assert asked == pytest.approx(0.75 * last, rel=0.01)
    assert f"{shown_step(tab)} is the nearest" in notice
    assert ("blocks in use" in notice, f"step={asked}" in tab.url) == (True, True)
    assert tab.locator("#notice").evaluate(IS_IN_SIGHT)

    tab = browse(lesson(RING))
    steps = tab.evaluate("page.doc.sides[1].last_step") + 1
    assert (click_chart(tab, 1, 5.5 / steps), shown_step(tab)) == ("", "Step 5")
    assert "Nothing runs in step 20: the engine is idle" in click_chart(tab, 1, 20.5 / steps)


def test_a_transfer_has_a_lane_from_its_issue_until_it_is_heard_to_end(browse, lesson):
    tab = browse(lesson("zeroing-races-offload"))
    faulty, fixed = tab.locator(".lanes").all()
    assert {"zero", "load", "store"} <= set(texts(faulty, "text"))
    assert [lanes.locator(".culprit").count() for lanes in (faulty, fixed)] == [2, 0]
    side = tab.evaluate("({jobs: page.doc.sides[1].jobs, steps: page.doc.sides[1].last_step + 1})")
    plot = tab.locator(".charts .target").last.bounding_box()
    drawn = [
        [
            (box["x"] + part - plot["x"]) * side["steps"] / plot["width"]
            for part in (0, box["width"])
        ]
        for box in (bar.bounding_box() for bar in fixed.locator(".transfer rect").all())
    ]
    due = [[job["step"], job["heard"]] for job in side["jobs"] if "stream" in job]
    assert sorted([round(start), round(stop)] for start, stop in drawn) == sorted(due) != []
