"""Asks systemd for a cgroup to divide, since that of a login or a terminal is not ours."""

import os
import re
import secrets
import subprocess
import time
from contextlib import suppress

from fairfill.linux.cgroups import Tree

PATIENCE_SECONDS = 10
_START_UNIT = (
    "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
    "StartTransientUnit ssa(sv)a(sa(sv)) {name} fail 2 PIDs au 1 {pid} Delegate b true 0"
)
# A user's systemd stops all its scopes once no login has a process left, so this one stays behind in ours.
_KEEP_LOGIN = 'read -r scope; while [ -d "$scope" ]; do sleep 10; done &'


def move_to_own_scope() -> bool:
    """Whether this process has moved. It never leaves a service or a container, which must hold it."""
    own = Tree.own()
    if not (own.v2 and re.search(r"/user\.slice/.*\.scope$", own.cpu)):
        return False
    name, quiet = f"fairfill-{secrets.token_hex(4)}.scope", subprocess.DEVNULL
    manager = "--user" if os.geteuid() else "--system"
    call = ["busctl", manager, *_START_UNIT.format(name=name, pid=os.getpid()).split()]
    keep = ["sh", "-c", _KEEP_LOGIN]
    with (
        suppress(OSError, subprocess.SubprocessError),
        subprocess.Popen(
            keep, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
        ) as keeper,
    ):
        subprocess.run(call, capture_output=True, check=True, timeout=PATIENCE_SECONDS)
        for _ in range(PATIENCE_SECONDS * 100):  # systemd answers before it acts.
            if (scope := Tree.own().cpu).endswith(name):
                keeper.communicate(scope.encode() if os.geteuid() else b"")
                return True
            time.sleep(0.01)
    return False
