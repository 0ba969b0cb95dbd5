"""Tables for people and JSON for programs. Users' text can never steer the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
lazy import logging

lazy from msgspec import json
lazy from rich.cells import cell_len

from fairfill.model.text import printable
lazy from fairfill.model.resources import format_resources, with_plain_names

NOTHING = "-"
# DEL, the C1 controls and the marks that reorder text are legal in JSON strings, but terminals obey them.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns with one line for each row, never cut short, so that `grep` and `awk` work."""
    lines = [
        [printable(str(cell)) or NOTHING for cell in row]
        for row in ([headers] if headers else []) + list(rows)
    ]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)

    return cell_len(text)


def print_json(value: object) -> None:
    """Bytes are taken to be JSON already."""
    text = json.format(value if isinstance(value, bytes) else json.encode(value)).decode()
    print(_UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def note(text: str) -> None:
    """On standard error, so that what programs read stays clean."""
    print(printable(text), file=sys.stderr)


def amounts(resources: Mapping[str, int]) -> str:
    return with_plain_names(format_resources(resources))


def start_logging() -> None:
    """For the commands that keep running."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("fairfill").setLevel(logging.INFO)


def local_time(moment: int | None, zone: tzinfo | None = None) -> str:
    return "" if moment is None else f"{datetime.fromtimestamp(moment // 10**9, zone):%Y-%m-%d %H:%M:%S}"


def completing(words: str) -> Callable[[], list[str]]:
    """What the shell offers as an option's value."""
    return lambda: words.split()
