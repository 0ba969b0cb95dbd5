import pytest

from tests.support.browser import chromium, new_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A test that expects the console to complain takes those lines out of `page.errors`."""
    with new_page(browser) as opened:
        yield opened
        assert opened.errors == []
