import os
import shutil
from functools import cache

import pytest

from tests.report.page.pages import write

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def lesson(tmp_path_factory):
    """It gives the page of `run` with these arguments, and writes each only once."""
    return cache(lambda arguments: write(tmp_path_factory.mktemp("page"), f"run {arguments}")[0])


@pytest.fixture(scope="module")
def chromium():
    lacking = pytest.fail if os.environ.get("KVSAN_REQUIRE_BROWSER") else pytest.skip
    path = os.environ.get("KVSAN_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    if not path:
        lacking("needs Chromium: put it on PATH, or name it in KVSAN_CHROMIUM")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        lacking("needs Playwright: pip install playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture(scope="module")
def _tab(chromium):
    """One tab serves all tests, because a new tab costs more than a test."""
    tab, complaints = chromium.new_context(offline=True).new_page(), []
    tab.set_default_timeout(20_000)
    tab.on("pageerror", lambda error: complaints.append(error.stack))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("request", lambda one: one.is_navigation_request() or complaints.append(one.url))
    return tab, complaints


@pytest.fixture
def browse(_tab):
    """It opens a page offline. A script error, a warning or a fetch fails the test."""
    tab, complaints = _tab

    def open_page(path, link="", size=(1366, 768), scheme="light"):
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.emulate_media(color_scheme=scheme)
        if tab.url.startswith(path.as_uri()):
            tab.goto("about:blank")
        tab.goto(path.as_uri() + link)
        tab.wait_for_function("() => 'ready' in document.body.dataset")
        return tab

    yield open_page
    heard = complaints.copy()
    complaints.clear()
    assert heard == []
