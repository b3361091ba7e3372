"""Opens the pages that commands write, in Chromium."""

import pytest
from playwright.sync_api import sync_playwright

from tests.support.servers import program

HOSTILE = "<img src=x onerror=\"document.title='hacked'\">{{7*7}}" + "W" * 150
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def open_page(browser):
    """Checks that the page fetches nothing, logs nothing, and shows every picture."""

    def open_file(file):
        page, problems = browser.new_page(), []
        page.on("request", lambda request: request.url.startswith(("data:", "file:")) or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(file.as_uri())
        assert problems == []
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    return open_file
