import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require
from tests.servers.service import RunningService

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def served(bundle, postgres, tmp_path_factory):
    with RunningService(tmp_path_factory.mktemp("served"), postgres.new_database(), models=[bundle]) as service:
        yield service


@pytest.fixture(scope="module")
def browser():
    path = require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as opened:
        yield opened


@pytest.fixture
def page(browser, served):
    """Signed in. A console error, a dialog or a request to anywhere else fails the test.

    `page.failing` names the parts of the addresses whose requests are meant to fail.
    """
    faults = []
    with browser.new_context(base_url=served.url, viewport={"width": 1360, "height": 1000}) as context:
        page = context.new_page()
        page.on("console", lambda one: one.type == "error" and not is_expected(page, one) and faults.append(one.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda one: one.url.startswith((served.url, "data:", "blob:")) or faults.append(one.url))
        page.failing = ()
        page.goto("/")
        page.get_by_label("API key").fill(served.key)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("/")
        yield page
    assert faults == []


def is_expected(page, message):
    return any(part in message.location["url"] for part in page.failing)
