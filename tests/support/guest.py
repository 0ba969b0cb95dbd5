"""A QEMU guest with Debian's kernel and pure cgroup v2. It sees the host's files, but cannot change them."""

import base64
import json
import os
import shlex
import socket
import subprocess

from tests.support.guest_image import kernel, write_initrd
from tests.support.needs import needs_programs, needs_root

NEEDS = (needs_root, needs_programs("qemu-system-x86_64", "depmod", "apt-get"))
IN_GUEST = "FAIRFILL_TEST_GUEST" in os.environ
CHANNEL = 9  # The file descriptor on which the guest's program talks to the host, a line at a time.
HOST_ADDRESS = "10.0.2.2"  # The host's loopback, as a guest with `network=True` reaches it.
GUEST_ADDRESS = "10.0.2.15"

# The kernel patches its own scheduler when the first CPU quota comes and when the last goes, which can freeze
# an emulated machine whose other CPU is busy. So one quota stays from the start.
START = """
mkdir /sys/fs/cgroup/idle && echo 100000 > /sys/fs/cgroup/idle/cpu.max
export FAIRFILL_TEST_GUEST=1 HOME=/root LANG=C.UTF-8 PATH={path} CI={ci}
cd {cwd}
until [ -e /dev/vport*p1 ]; do sleep 0.1; done
exec {channel}<> /dev/vport*p1
{program}
echo o > /proc/sysrq-trigger
sleep 60
"""
NETWORK = f"""
modprobe virtio_net
ip address add {GUEST_ADDRESS}/24 dev eth0
ip link set eth0 up
"""
SHELL = f"""
while read -r -u {CHANNEL} script; do
    bash -e -o pipefail -c "$(base64 -d <<< "$script")" > /run/output 2>&1 < /dev/null {CHANNEL}>&-
    echo "[$?, \\"$(base64 -w 0 /run/output)\\"]" >&{CHANNEL}
    rm /run/output
done
"""


class GuestError(Exception):
    pass


class Guest:
    """Runs `program`, a shell script. Only `folder` is writable from both sides, at the same path."""

    def __init__(self, folder, program=SHELL, network=False):
        self.folder = folder
        start = START.format(
            path=shlex.quote(os.environ["PATH"]),
            ci=shlex.quote(os.environ.get("CI", "")),
            cwd=shlex.quote(os.getcwd()),
            channel=CHANNEL,
            program=NETWORK * network + program,
        )
        (folder / "start.sh").write_text(start)
        self._socket, theirs = socket.socketpair()
        self._lines = self._socket.makefile()
        # Always emulated, so that a test behaves the same wherever it runs.
        options = [
            *("-accel", "tcg,thread=multi", "-cpu", "Nehalem,+rdrand", "-smp", "2", "-m", "2048"),
            *("-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"),
            *("-kernel", kernel() / "vmlinuz", "-initrd", write_initrd(folder)),
            "-append",
            f'console=ttyS0 quiet panic=-1 mitigations=off kernel="{kernel()}" folder="{folder}"',
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={folder},mount_tag=folder,security_model=none"),
            *("-chardev", f"socket,id=channel,fd={theirs.fileno()}"),
            *("-device", "virtio-serial", "-device", "virtserialport,chardev=channel"),
            *("-nic", "user,model=virtio-net-pci,ipv6=off" if network else "none"),
        ]
        with theirs, (folder / "console.log").open("w") as console:
            self._qemu = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", *options],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[theirs.fileno()],
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._qemu.kill()
        self._qemu.wait()
        self._lines.close()
        self._socket.close()

    def ask(self, line):
        """Send a line, and return the JSON line that answers it."""
        try:
            self._socket.sendall(line.encode() + b"\n")
            return json.loads(self._lines.readline())
        except OSError, ValueError:
            raise GuestError(f"the guest stopped. Its console ends:\n{self.console()}") from None

    def run(self, script):
        """The output of a shell script, which must succeed. For a guest that runs the default program."""
        status, encoded = self.ask(base64.b64encode(script.encode()).decode())
        output = base64.b64decode(encoded).decode(errors="replace")
        assert status == 0, f"exit status {status} in the guest, from:\n{script}\n{output}"
        return output

    def console(self):
        return (self.folder / "console.log").read_text(errors="replace")[-4000:]
