"""The core of the page's behaviour is tried in Firefox and in WebKit, where those are installed.

Firefox needs geckodriver on PATH. WebKit needs WebKitWebDriver and Xvfb.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.report.page.pages import FLAWS, LAPTOP, PHONE

pytest.importorskip("selenium")

from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

# Selenium warns of its own call.
pytestmark = pytest.mark.filterwarnings("ignore:setting remote_server_addr")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def firefox(cleanup):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("-headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


def webkit(cleanup):
    driver, command = program("WebKitWebDriver"), [program("Xvfb"), "-displayfd", "1"]
    screen = subprocess.Popen([*command, "-screen", "0", "1600x1000x24"], stdout=subprocess.PIPE)
    cleanup.enter_context(screen)
    cleanup.callback(screen.terminate)
    environment = os.environ | {"DISPLAY": f":{int(screen.stdout.readline())}"}
    service = webdriver.WebKitGTKService(driver, env=environment)
    return webdriver.WebKitGTK(webdriver.WebKitGTKOptions(), service)


@pytest.fixture(scope="module", params=[firefox, webkit])
def browser(request):
    with ExitStack() as cleanup:
        yield cleanup.enter_context(request.param(cleanup))


def until(browser, script):
    return WebDriverWait(browser, 20, 0.02).until(lambda _: browser.execute_script(script))


def open_page(browser, path, size, folder=None):
    """No window gets as narrow as a phone, so with a `folder` the page lies in a frame."""
    browser.set_window_size(*LAPTOP)
    if folder:
        frame = f'<iframe src="{path.as_uri()}" width={size[0]} height={size[1]}></iframe>'
        (path := Path(folder, "frame.html")).write_text(frame)
    browser.get(path.as_uri())
    if folder:
        browser.switch_to.frame(0)
    until(browser, "return 'ready' in (document.body?.dataset ?? {})")


def press(browser, *keys):
    webdriver.ActionChains(browser, duration=0).send_keys(*keys).perform()


def text_of(browser, selector):
    return browser.find_element("css selector", selector).text


def test_keys_focus_and_the_address(browser, lesson):
    open_page(browser, lesson("stale-page-reuse"), LAPTOP)
    press(browser, Keys.LEFT)
    browser.execute_script("document.querySelector('[aria-label^=\"block 2,\"]').focus()")
    press(browser, Keys.HOME, Keys.RIGHT, Keys.RIGHT, Keys.SPACE)
    assert text_of(browser, "#history h3").startswith("Block 2, slot 2")
    press(browser, Keys.ESCAPE)
    assert browser.switch_to.active_element.get_attribute("aria-label") == "block 2, slot 2"
    browser.execute_script("history.back()")
    until(browser, "return !document.getElementById('history').hidden")
    browser.refresh()
    until(browser, "return 'ready' in (document.body?.dataset ?? {})")
    assert text_of(browser, "#transport output") == "Step 2"
    assert text_of(browser, "#history h3").startswith("Block 2, slot 2")


@pytest.mark.parametrize("name", ["ring-overwrite", "zeroing-races-offload", "kv-scales-ignored"])
def test_figures_can_be_read_in_light_and_dark(name, browser, lesson, tmp_path):
    ground = "return getComputedStyle(document.querySelector('.side')).backgroundColor"
    for folder, size in ((None, LAPTOP), (tmp_path, PHONE)):
        open_page(browser, lesson(name), size, folder)
        light = browser.execute_script(ground)
        browser.execute_script("switchTheme()")
        assert browser.execute_script(ground) != light
        assert browser.execute_script(f"const flaws = {FLAWS}; return flaws([null])") == []
