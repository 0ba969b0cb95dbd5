"""Debian's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000


@contextmanager
def chromium():
    """While this is open, Playwright's event loop runs in this thread, so `asyncio.run` cannot."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@contextmanager
def new_page(browser, **options):
    """The page's `errors` are what its console has complained of."""
    defaults = {"viewport": {"width": 1440, "height": 900}, "locale": "en-US", "timezone_id": "UTC"}
    with browser.new_context(**{**defaults, **options}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.errors = []
        page.on("console", lambda line: line.type in ("error", "warning") and page.errors.append(line.text))
        page.on("pageerror", lambda error: page.errors.append(error.stack))
        yield page


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def figure(page, name):
    return page.get_by_role("group", name=name, exact=True)


def row(scope, text):
    return scope.get_by_role("row").filter(has_text=text)


def first_cells(page):
    return page.locator("tbody td:first-child")


def tooltip(page):
    return page.locator("#tooltip")
