"""Runs tests in the guest, and reports each as a test of the outer run.

`@pytest.mark.guest` runs a test, with its fixtures, in the guest only. `@pytest.mark.both_kernels` runs it
here as `[host]` and there as `[guest]`. One guest serves them all: a second pytest runs in it.
"""

import json
import os
import shlex
import sys
import tempfile
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.guest import CHANNEL, IN_GUEST, NEEDS, Guest, GuestError


def pytest_configure(config):
    # The guest compiles slowly, so it needs the bytecode of this run even where that is switched off.
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    config.addinivalue_line("markers", "guest(fails_with=None): runs in the QEMU guest, on cgroup v2")
    config.addinivalue_line("markers", "both_kernels: runs on this machine, and again in the guest")
    config.pluginmanager.register(Inside() if IN_GUEST else Outside(config))


@pytest.fixture(autouse=True)
def _kernel():
    """Gives `both_kernels` a name to parametrize."""


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_kernels"):
        kernels = ["host", pytest.param("guest", marks=pytest.mark.guest)]
        metafunc.parametrize("_kernel", kernels, indirect=True)


class Outside:
    def __init__(self, config):
        self.root = config.rootpath
        self.files = set()
        self.following = {}
        self.guest = None
        self.cleanup = ExitStack()
        config.add_cleanup(self.stop)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """The guest's tests come last, so that it boots once and competes with nothing."""
        theirs = [item for item in items if item.get_closest_marker("guest")]
        items[:] = [item for item in items if not item.get_closest_marker("guest")]
        items += [
            GuestTest.from_parent(item.parent, name=item.name, real=item, run=self.run) for item in theirs
        ]
        self.files = {str(item.path) for item in theirs}
        ids = [item.nodeid for item in theirs]
        self.following = dict(pairwise(ids))

    def run(self, test_id):
        if self.guest is None:
            folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="guest-")))
            command = [sys.executable, "-m", "pytest", "-q", "-p", "timeout", "-p", "no:cacheprovider"]
            command += [
                "--disable-plugin-autoload",
                "--color=no",
                "--basetemp=/run/pytest",
                f"--rootdir={self.root}",
                # Without the top conftest, whose import of Hypothesis takes the guest several seconds.
                f"--confcutdir={self.root}/tests/guest",
                *("-p", __name__),
            ]
            self.guest = self.cleanup.enter_context(Guest(folder, shlex.join(command + sorted(self.files))))
        try:
            return self.guest.ask(json.dumps([test_id, self.following.get(test_id)]))
        except (
            BaseException
        ):  # After a timeout its answers would be out of step; the next test gets a new one.
            self.stop()
            raise

    def stop(self):
        self.cleanup.close()
        self.guest = None


class GuestTest(pytest.Item):
    def __init__(self, *, real, run, **arguments):
        super().__init__(**arguments)
        self.real, self.run = real, run
        for mark in (*NEEDS, pytest.mark.timeout(600)):  # The guest applies the test's own timeout.
            self.add_marker(mark)

    def runtest(self):
        if expected := self.real.get_closest_marker("guest").kwargs.get("fails_with"):
            with pytest.raises(GuestError, match=expected):
                self._relay()
        else:
            self._relay()

    def _relay(self):
        for report in self.run(self.nodeid):
            if report["outcome"] == "failed":
                raise GuestError(f"in the guest, during {report['when']}:\n{report['text']}")
            if report["outcome"] == "skipped":
                pytest.skip(report["text"])

    def repr_failure(self, excinfo, style=None):
        return (
            str(excinfo.value) if excinfo.errisinstance(GuestError) else super().repr_failure(excinfo, style)
        )

    def reportinfo(self):
        return self.real.reportinfo()


class Inside:
    def __init__(self):
        self.reports = []

    def pytest_runtest_logreport(self, report):
        text = "\n".join([report.longreprtext, *(f"--- {name}\n{body}" for name, body in report.sections)])
        self.reports.append({"when": report.when, "outcome": report.outcome, "text": text})

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("errors during collection")
        items = {item.nodeid: item for item in session.items}
        os.set_inheritable(CHANNEL, False)
        with open(CHANNEL, closefd=False) as requests, open(CHANNEL, "w", closefd=False) as answers:
            for request in requests:
                test_id, following = json.loads(request)
                self.reports = []
                session.config.hook.pytest_runtest_protocol(
                    item=items[test_id], nextitem=items.get(following)
                )
                print(json.dumps(self.reports), file=answers, flush=True)
        return True
