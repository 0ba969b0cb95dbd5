"""Tables for people and JSON for programs. Users' text can never steer the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, tzinfo

from fairfill.model.text import printable

NOTHING = "-"
# DEL, the C1 controls and the marks that reorder text are legal in JSON strings, but terminals obey them.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns with one line for each row, never cut short, so that `grep` and `awk` work."""
    from rich.cells import cell_len

    lines = [
        [printable(str(cell)) or NOTHING for cell in row]
        for row in ([headers] if headers else []) + list(rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


def print_json(value: object) -> None:
    """Bytes are taken to be JSON already."""
    from msgspec import json

    text = json.format(value if isinstance(value, bytes) else json.encode(value)).decode()
    print(_UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def note(text: str) -> None:
    """On standard error, so that what programs read stays clean."""
    print(printable(text), file=sys.stderr)


def local_time(moment: int | None, zone: tzinfo | None = None) -> str:
    return "" if moment is None else f"{datetime.fromtimestamp(moment // 10**9, zone):%Y-%m-%d %H:%M:%S}"


def completing(words: str) -> Callable[[], list[str]]:
    """What the shell offers as an option's value."""
    return lambda: words.split()
