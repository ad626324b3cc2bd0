import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(skip_or_fail):
    executable_path = shutil.which("chromium")
    if executable_path is None:
        skip_or_fail("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=["--disable-quic", "--disable-gpu"])


@pytest.fixture
def page(browser):
    return browser.new_context(offline=True).new_page()
