"""If the guest lost a failure, every test in it would pass unseen."""

import os
from pathlib import Path

import pytest

from tests.support.guest import IN_GUEST


@pytest.mark.guest
def test_the_guest_has_debians_kernel_and_pure_cgroup_v2():
    assert IN_GUEST
    assert os.uname().release.endswith("-amd64")
    assert {"cpu", "memory"} <= set(Path("/sys/fs/cgroup/cgroup.subtree_control").read_text().split())


@pytest.mark.guest(fails_with=r"(?s)^in the guest, during call.*assert 'Linux' == 'Plan 9'.*what it printed")
def test_a_failure_in_the_guest_fails_here_with_its_details():
    print("what it printed")
    assert os.uname().sysname == "Plan 9"
