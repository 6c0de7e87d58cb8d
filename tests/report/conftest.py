import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

_BROWSER_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    if not (executable or os.environ.get("CI")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_BROWSER_FLAGS.split())


@pytest.fixture
def visit(browser):
    """Opens a page on a phone's screen, where it must fit, run cleanly and fetch nothing."""
    page, errors = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: ".html" in request.url or errors.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    assert not errors
    assert page.evaluate("window.ran") is None
    page.evaluate("document.querySelectorAll('details').forEach((node) => node.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()
