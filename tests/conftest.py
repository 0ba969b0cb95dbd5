import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.guest_plugin"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has root and the shared data, so a skip there is a test that silently stopped running."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"tests may not skip in CI: {report.longrepr}"
    return report
