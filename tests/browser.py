"""Fixtures for pages in a real browser, which is started once for a module."""

import os
import shutil
from importlib.util import find_spec

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOWN = """[...document.querySelectorAll('.part')].map(part =>
    [part.dataset.role, [...part.querySelectorAll('.tag, .text')].map(node => node.textContent).join('\\n')])"""


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and find_spec("playwright")):
        reason = "needs chromium on PATH (apt-get install chromium) and the test extra"
        (pytest.fail if os.environ.get("UNLOST_REQUIRE_CHROMIUM") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def visit(tab):
    """Opens a file. No page may log an error, open a dialog or ask for anything but itself."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(path, fragment=""):
        tab.goto("about:blank")
        tab.goto(path.as_uri() + fragment)
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
