"""The kernel's small files. They are read hundreds of times a second, so without Python's file objects."""

import os
from pathlib import Path

# What a reading raises when its group has gone, or the file is not as a mainline kernel writes it.
UNREADABLE = OSError, ValueError


def read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = os.read(descriptor, 4096)
        # The kernel hands over whole lines, up to a page at a time.
        while len(content) > 3800 and (more := os.read(descriptor, 4096)):
            content += more
        return content
    finally:
        os.close(descriptor)


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def field(content: bytes, name: bytes) -> int:
    """The number after `name` at the start of a line. Raises ValueError if there is none."""
    start = (b"\n" + content).index(b"\n" + name + b" ") + len(name)
    return int(content[start : start + 40].lstrip().partition(b"\n")[0].removesuffix(b"kB"))


def replace(path: Path, content: bytes) -> None:
    """Whole or not at all, whenever the process is killed."""
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    draft.replace(path)
