"""A table of nodes, as people keep one in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterator

from fairfill.config.problems import ConfigError, Place, Problem, quoted
from fairfill.model.resources import GPU, MEMORY, PODS, VCORE, parse_amount, parse_quantity
from fairfill.model.specs import NodeSpec
from fairfill.replay.workload import UNLIMITED_PODS

MAX_LINES = 200_000
_NAME_COLUMNS = ("name", "node", "node_name", "sn", "host", "hostname")
_COUNT_COLUMNS = ("count", "nodes", "node_count", "quantity", "qty")
# Each heading's resource, and the unit that a bare number under it has.
_SIZE_COLUMNS = {
    **dict.fromkeys(("cpu", "cpus", "cores", "cpu_cores", "vcore", "vcores", "vcpu", "vcpus"), (VCORE, "")),
    **dict.fromkeys(("gpu", "gpus"), (GPU, "")),
    **{
        f"{word}_{unit.lower()}b" if unit else word: (MEMORY, unit)
        for word in ("memory", "mem", "ram")
        for unit in ("", "Mi", "Gi", "Ti", "M", "G", "T")
    },
    "cpu_milli": (VCORE, "m"),
    "pods": (PODS, ""),
}
_FILLER = re.compile(r"^(num|number_of)_|(?<!^node)_count$|_per_node$")
_EXTENDED_RESOURCE = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+/[a-z0-9_.-]+")
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}(\.[0-9]{3})+")

_Sizes = dict[str, tuple[str, str]]


def read_table(table: str, at: Place) -> Iterator[tuple[NodeSpec, Place]]:
    at.count("lines", table.count("\n") or table.count("\r"), MAX_LINES)
    text = io.StringIO(table, newline=None)
    above, delimiter, headings = _find_header(text, at)
    sizes = _size_columns(headings, Place(at.findings, at.file, above))
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            cells = dict(zip(headings, (cell.strip() for cell in row), strict=False))
            place = Place(at.findings, at.file, above + rows.line_num)
            if row and row[0].startswith("#"):
                continue
            if any(cell.strip() for cell in row[len(headings) :]):
                place.error("has more cells than the header", "write numbers without separators")
            elif any(cells.get(heading, "").strip("-:") for heading in sizes):
                yield from ((node, place) for node in _row_nodes(cells, sizes, delimiter, place))
    except csv.Error as error:
        Place(at.findings, at.file, above + rows.line_num).error(f"is not CSV: {error}", "check its quotes")


def _find_header(text: io.StringIO, at: Place) -> tuple[int, str, list[str]]:
    for number in range(1, 21):
        line = text.readline(10_000)
        delimiter = max(",;\t|", key=line.count)
        headings = list(map(_heading, line.split(delimiter)))
        if any(_SIZE_COLUMNS.get(heading, ("",))[0] == VCORE for heading in headings):
            return number, delimiter, headings
    fix = "start a table with a line such as name,cpu,memory,gpu, or give `kubectl get nodes -o json`"
    raise ConfigError(Problem(at.file, cause="has no header with a cpu column", fix=fix))


def _heading(cell: str) -> str:
    """`RAM (GiB)` is `ram_gib`, and `# GPUs per node` is `gpus`."""
    text = cell.strip().strip('"').lower()
    if _EXTENDED_RESOURCE.fullmatch(text):
        return text
    return _FILLER.sub("", "_".join(re.findall(r"[^\W_]+", text)))


def _size_columns(headings: list[str], at: Place) -> _Sizes:
    known = [heading for heading in headings if heading in _SIZE_COLUMNS or "/" in heading]
    sizes = {heading: _SIZE_COLUMNS.get(heading, (heading, "")) for heading in known}
    if len({resource for resource, _ in sizes.values()}) < len(known):
        raise ConfigError(
            Problem(at.file, at.line, cause="has two columns for one resource", fix="remove one")
        )
    if ignored := [each for each in headings if each not in ("", *sizes, *_NAME_COLUMNS, *_COUNT_COLUMNS)]:
        fix = "the columns that count are name, cpu, memory, gpu, pods, count, and such as amd.com/gpu"
        at.warn(f"ignoring the columns {quoted(', '.join(ignored))}", fix)
    return sizes


def _row_nodes(cells: dict[str, str], sizes: _Sizes, delimiter: str, at: Place) -> Iterator[NodeSpec]:
    name = next(filter(None, map(cells.get, _NAME_COLUMNS)), f"line-{at.line}")
    if name.lower() in ("total", "sum", "grand total"):
        return
    capacity = {PODS: UNLIMITED_PODS}
    for heading, (resource, unit) in sizes.items():
        try:
            if cell := cells.get(heading):
                capacity[resource] = _cell_amount(cell, resource, unit, delimiter)
            elif resource == VCORE:
                raise ValueError("is empty; every node needs processors")
        except ValueError as error:
            (at / heading).error(*str(error).rsplit("; ", 1))
    written = next(filter(None, map(cells.get, _COUNT_COLUMNS)), "1")
    if not (count := re.fullmatch(r"([0-9]{1,18})(\.00?)?", written)):
        (at / "count").error(f"{quoted(written)} is not a count", "write a whole number")
        return
    copies = int(count[1])
    for copy in range(copies):
        yield NodeSpec(name if copies == 1 else f"{name}-{copy}", capacity)


def _cell_amount(cell: str, resource: str, unit: str, delimiter: str) -> int:
    # Semicolons divide the cells where a comma marks fractions, and a dot thousands.
    if (unit in ("m", "Mi", "M") or delimiter == ";") and _GROUPED_DIGITS.fullmatch(cell):
        raise ValueError(f"{quoted(cell)} may be a fraction or thousands; write it without the dot")
    text = cell + unit if re.fullmatch(r"[0-9.eE+]+", cell) else cell
    if resource == MEMORY:
        text = re.sub(r" *([MGT]i?)B$", r"\1", text)
    amount = parse_amount(resource, text)
    if resource == MEMORY and 0 < amount < 2**24:
        raise ValueError(f"{quoted(cell)} is only {amount} bytes; add a unit such as Gi")
    if resource not in (VCORE, MEMORY) and amount != math.floor(parse_quantity(text)):
        raise ValueError(f"{quoted(cell)} is not whole; round it")
    return amount
