import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.guest_plugin"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has root and the shared data, so a skip there is a test that silently stopped running."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"tests may not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    from tests.support.control_plane import ControlPlane

    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane):
    """The shared control plane, with no nodes or workloads left from earlier tests."""
    control_plane.empty()
    return control_plane
