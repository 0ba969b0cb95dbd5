"""Errors and warnings about a file, each with its file, line, key, cause and a likely fix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct

from fairfill.model.errors import UserError
from fairfill.model.text import printable

MAX_BYTES = 16 * 2**20
MAX_SETTINGS = 1_000_000
MAX_PROBLEMS = 200

# A key's full name, or that of the block above and one more step. Few are ever spelt out.
_Label = str | tuple["_Label", str | int]


class Problem(Struct, frozen=True):
    file: str
    line: int = 0
    key: str = ""
    cause: str = ""
    fix: str = ""

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        what = f"{self.cause}; {self.fix}" if self.fix else self.cause
        return printable(": ".join(filter(None, (where, self.key, what))))


class ConfigError(UserError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class Source(Struct, frozen=True):
    """Where a text came from. One that is embedded in another file starts below that file's top."""

    name: str
    lines_above: int = 0


class Findings:
    def __init__(self) -> None:
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.counts: Counter[str] = Counter()
        self.resource_names: set[str] = set()

    def error(self, problem: Problem) -> None:
        self.errors.append(problem)
        if len(self.errors) == MAX_PROBLEMS:
            last = Problem(problem.file, cause=f"stopped after {MAX_PROBLEMS} errors")
            raise ConfigError(*in_file_order(self.errors), last)

    def warn(self, problem: Problem) -> None:
        if len(self.warnings) < MAX_PROBLEMS:
            self.warnings.append(problem)
        elif len(self.warnings) == MAX_PROBLEMS:
            self.warnings.append(Problem(problem.file, cause=f"only {MAX_PROBLEMS} warnings are shown"))

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(*in_file_order(self.errors))


class Place(Struct, eq=False, gc=False):
    """A spot in a file that can be blamed. `place / key` is the entry below, or where it is missing."""

    findings: Findings
    file: str
    line: int = 0
    label: _Label = ""
    failed: bool = False
    _below: dict[str | int, Place] | None = None

    def __truediv__(self, key: str | int) -> Place:
        return (self._below and self._below.get(key)) or self.add(key, self.line)

    def add(self, key: str | int, line: int, label: str | None = None) -> Place:
        if self._below is None:
            self._below = {}
        full = (self.label, key) if label is None else label
        place = self._below[key] = Place(self.findings, self.file, line, full, self.failed)
        return place

    @property
    def key(self) -> str:
        return _spelt(self.label)

    def error(self, cause: str, fix: str = "") -> None:
        # An entry that could not be read stands as empty, and what follows from that is only noise.
        if not self.failed:
            self.findings.error(Problem(self.file, self.line, self.key, cause, fix))

    def unreadable(self, cause: str, fix: str = "") -> None:
        self.error(cause, fix)
        self.failed = True

    def warn(self, cause: str, fix: str = "") -> None:
        self.findings.warn(Problem(self.file, self.line, self.key, cause, fix))

    def count(self, what: str, amount: int, limit: int) -> None:
        """Refuses the file at once when its total of something that takes time passes the limit."""
        self.findings.counts[what] += amount
        if self.findings.counts[what] > limit:
            cause = f"takes the file past the limit of {limit:,} {what}"
            raise ConfigError(Problem(self.file, self.line, self.key, cause))

    def count_settings(self, amount: int) -> None:
        self.count("settings, with inherited ones written out", amount, MAX_SETTINGS)

    def suggest(self, word: str, known: Iterable[str], otherwise: str) -> str:
        # Matching is slow, and a file may hold many more mistakes than are shown.
        if len(self.findings.warnings) > MAX_PROBLEMS:
            return otherwise
        spellings = {name.lower(): name for name in known}
        close = get_close_matches(word[:80].lower(), spellings, n=1, cutoff=0.75)
        return f"did you mean {spellings[close[0]]}?" if close else otherwise


def _spelt(label: _Label) -> str:
    if isinstance(label, str):
        return label
    above, key = _spelt(label[0]), label[1]
    return f"{above}[{key}]" if isinstance(key, int) else f"{above}.{key[:80]}".lstrip(".")


def in_file_order(problems: Sequence[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or float("inf")))


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def read_file(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Stops one byte past the limit, so that the reader can refuse the file without holding it all."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise ConfigError(Problem(str(path), cause=f"cannot be read: {error.strerror}")) from None
