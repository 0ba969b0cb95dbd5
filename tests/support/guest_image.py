"""Debian's kernel and container runtime, unpacked into `.tools/guest` and never installed."""

import fcntl
import re
import shutil
import subprocess
from pathlib import Path
from zlib import crc32

GUEST_TOOLS = Path(__file__).resolve().parents[2] / ".tools" / "guest"
BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")
DRIVERS = ("block/brd", "char/virtio_console", "net/veth", "net/ifb", "net/virtio_net", "net/net_failover")
MODULE_FOLDERS = ("net", "lib", "crypto", "drivers/virtio", "fs/9p", "fs/netfs", "fs/fscache", "fs/overlayfs")
KERNEL_PARTS = (
    "modules.*",
    *(f"kernel/{folder}/*" for folder in MODULE_FOLDERS),
    *(f"kernel/drivers/{name}.ko" for name in DRIVERS),
)

# The host's files are the guest's root, read-only, under a layer that vanishes with the guest.
INIT = """#!/busybox sh
set -e
/busybox mkdir /bin /host /changes /new
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
share="trans=virtio,version=9p2000.L,msize=512000"
mount -t 9p -o "$share,ro,cache=loose" host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/pts /new/dev/shm /new/usr/lib/modules "/new$folder"
ln -s /proc/self/fd /new/dev/fd
mount -t devpts devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs run /new/run
mount --bind "/new$kernel/lib/modules" /new/usr/lib/modules
mount -t 9p -o "$share" folder "/new$folder"
echo "+cpu +cpuset +memory +io +pids" > /new/sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
exec switch_root /new /bin/bash "$folder/start.sh"
"""


def unpacked(package):
    """The folder that holds this Debian package's files."""
    return _once(package, lambda folder: _unpack(package, folder))


def kernel():
    """A folder with `vmlinuz` and `lib/modules`."""
    return _once(f"kernel-{crc32(repr(KERNEL_PARTS).encode()):08x}", _unpack_kernel)


def write_initrd(folder):
    root = folder / "initrd.d"
    (root / "modules").mkdir(parents=True)
    busybox = shutil.copy(unpacked("busybox-static") / "bin/busybox", root)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    (release,) = (kernel() / "lib/modules").iterdir()
    needs = _run("modprobe", "-d", kernel(), "-S", release.name, "--show-depends", "-a", *BOOT_MODULES)
    for order, module in enumerate(dict.fromkeys(re.findall(r"insmod (.+\.ko)", needs.decode()))):
        shutil.copy(module, root / "modules" / f"{order:02}.ko")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    (folder / "initrd").write_bytes(_run(busybox, "cpio", "-o", "-H", "newc", cwd=root, input=names.encode()))
    return folder / "initrd"


def _once(name, build):
    folder = GUEST_TOOLS / name
    GUEST_TOOLS.mkdir(parents=True, exist_ok=True)
    with (GUEST_TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = GUEST_TOOLS / f"{name}.part"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
    return folder


def _unpack(package, folder, *patterns):
    _run("apt-get", "-o", "Acquire::Retries=3", "download", package, cwd=folder)
    (archive,) = folder.glob("*.deb")
    files = _run("dpkg-deb", "--fsys-tarfile", archive)
    _run("tar", "-x", "--wildcards", *patterns, cwd=folder, input=files)
    archive.unlink()


def _unpack_kernel(folder):
    depends = _run("apt-cache", "show", "--no-all-versions", "linux-image-amd64").decode()
    release = re.search(r"^Depends: linux-image-(\S+)", depends, re.MULTILINE)[1]
    modules = (f"./lib/modules/{release}/{part}" for part in KERNEL_PARTS)
    _unpack(f"linux-image-{release}", folder, "./boot/vmlinuz-*", *modules)
    (folder / "boot" / f"vmlinuz-{release}").rename(folder / "vmlinuz")
    _run("depmod", "-b", folder, release)


def _run(*command, **options):
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stderr.decode()}"
    return result.stdout
