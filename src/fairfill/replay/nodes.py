"""Node lists: a CSV table, or what `kubectl get nodes` prints as JSON or YAML."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from fairfill.config.problems import (
    MAX_BYTES,
    ConfigError,
    Findings,
    Place,
    Problem,
    Source,
    quoted,
    read_file,
)
from fairfill.config.yaml_tree import read_documents
from fairfill.kubeclient.objects import Node
from fairfill.kubeclient.sizing import read_resources
from fairfill.model.resources import GPU, MEMORY, PODS, VCORE, parse_amount, parse_quantity
from fairfill.model.specs import NodeSpec

MAX_NODES = 100_000
UNLIMITED_PODS = 1_000_000
_SCALE = 32  # kubectl prints about 15 KiB for each node.
_KUBERNETES = re.compile(rb"^\s*[{\[]|^(- )?(apiVersion|kind):", re.MULTILINE)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_NAME_COLUMNS = ("name", "node", "sn", "host", "hostname")
_TYPE_COLUMNS = ("model", "instance_type")
# Each heading's resource, and the unit that a bare number under it has.
_RESOURCE_COLUMNS = {
    **dict.fromkeys(("cpu", "cpus", "cores", "vcore", "vcores", "vcpu", "vcpus"), (VCORE, "")),
    **dict.fromkeys(("gpu", "gpus"), (GPU, "")),
    **dict.fromkeys(("memory", "mem", "ram"), (MEMORY, "")),
    **{f"memory_{unit.lower()}b": (MEMORY, unit) for unit in ("Mi", "Gi", "M", "G")},
    "cpu_milli": (VCORE, "m"),
    "pods": (PODS, ""),
}
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}(\.[0-9]{3})+")


def read_nodes(path: Path) -> list[NodeSpec]:
    data = read_file(path, MAX_BYTES * _SCALE)
    at = Place(Findings(), str(path))
    if len(data) > MAX_BYTES * _SCALE:
        raise ConfigError(Problem(at.file, cause=f"is larger than the limit of {len(data) // 2**20} MiB"))
    data = data.removeprefix(b"\xef\xbb\xbf")
    nodes: dict[str, NodeSpec] = {}
    for node, place in _from_kubectl(data, at) if _KUBERNETES.search(data[:4096]) else _from_table(data, at):
        if nodes.setdefault(node.name, node) is not node:
            place.error(f"the node {quoted(node.name)} is listed twice", "remove or rename one")
        if len(nodes) > MAX_NODES:
            raise ConfigError(Problem(at.file, place.line, cause=f"passes the limit of {MAX_NODES:,} nodes"))
    at.findings.raise_errors()
    if not nodes:
        raise ConfigError(Problem(at.file, cause="lists no nodes that take work"))
    return list(nodes.values())


def _from_kubectl(data: bytes, at: Place) -> Iterator[tuple[NodeSpec, Place]]:
    try:
        documents = [msgspec.json.decode(data)]
    except (ValueError, RecursionError):
        documents = [each.to_builtins() for each in read_documents(data, Source(at.file), scale=_SCALE)]
    for document in documents:
        items = document.get("items", [document]) if isinstance(document, dict) else document
        for index, item in enumerate(items if isinstance(items, list) else [items]):
            place = at / "items" / index
            try:
                node = msgspec.convert(_with_quantities_as_text(item), Node)
                capacity = read_resources(node.status.allocatable or node.status.capacity)
            except ValueError as error:
                place.error(f"is not a node: {error}", "give the output of `kubectl get nodes -o json`")
                continue
            if not capacity or not node.metadata.name:
                place.error(
                    "has no name or no status.allocatable", "give the output of `kubectl get nodes -o json`"
                )
            elif not node.spec.unschedulable and not any(t.key in _CONTROL_PLANE for t in node.spec.taints):
                yield NodeSpec(node.metadata.name, {PODS: UNLIMITED_PODS, **capacity}), place


def _with_quantities_as_text(item: object) -> object:
    """The parts of a node that matter here. People who write nodes by hand leave numbers unquoted."""
    match item:
        case {"metadata": {"name": name}, "status": dict(status), **rest}:
            sizes = {
                key: {resource: str(amount) for resource, amount in status[key].items()}
                for key in ("allocatable", "capacity")
                if isinstance(status.get(key), dict)
            }
            return {"metadata": {"name": str(name)}, "spec": rest.get("spec") or {}, "status": sizes}
    raise ValueError("it lacks metadata.name or status")


def _from_table(data: bytes, at: Place) -> Iterator[tuple[NodeSpec, Place]]:
    text = io.StringIO(data.decode(errors="replace"), newline=None)
    above, delimiter, headings = _find_header(text, at)
    columns = {
        heading: _RESOURCE_COLUMNS.get(heading, (heading, "")) for heading in headings if _is_size(heading)
    }
    if len({resource for resource, _ in columns.values()}) < sum(map(_is_size, headings)):
        raise ConfigError(Problem(at.file, above, cause="has two columns for one resource", fix="remove one"))
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = dict(zip(headings, (cell.strip() for cell in row), strict=False))
            place = Place(at.findings, at.file, above + rows.line_num)
            if any(cell.strip() for cell in row[len(headings) :]):
                place.error("has more cells than the header", "write numbers without separators")
            elif any(cells.get(heading) for heading in columns):
                yield from ((node, place) for node in _row_nodes(cells, columns, place))
    except csv.Error as error:
        at.error(f"is not CSV: {error}")


def _find_header(text: io.StringIO, at: Place) -> tuple[int, str, list[str]]:
    for number in range(1, 21):
        line = text.readline(10_000)
        delimiter = max(",;\t|", key=line.count)
        headings = [
            re.sub(r"[\s()]+", "_", cell.strip(' \n"\xa0)').lower()) for cell in line.split(delimiter)
        ]
        if any(_RESOURCE_COLUMNS.get(heading, ("",))[0] == VCORE for heading in headings):
            return number, delimiter, headings
    fix = "start a UTF-8 table with a line such as name,cpu,memory,gpu, or give `kubectl get nodes -o json`"
    raise ConfigError(Problem(at.file, cause="has no header with a cpu column", fix=fix))


def _is_size(heading: str) -> bool:
    return heading in _RESOURCE_COLUMNS or "/" in heading


def _row_nodes(cells: dict[str, str], columns: dict[str, tuple[str, str]], at: Place) -> Iterator[NodeSpec]:
    name = next(filter(None, map(cells.get, _NAME_COLUMNS)), f"line-{at.line}")
    if name.lower() in ("total", "sum", "grand total"):
        return
    capacity = {PODS: UNLIMITED_PODS}
    for heading, (resource, unit) in columns.items():
        try:
            if cell := cells.get(heading):
                capacity[resource] = _cell_amount(cell, resource, unit)
            elif resource == VCORE:
                raise ValueError("is empty; every node needs processors")
        except ValueError as error:
            (at / heading).error(*str(error).rsplit("; ", 1))
    kind = next(filter(None, map(cells.get, _TYPE_COLUMNS)), "")
    count = cells.get("count") or "1"
    if not re.fullmatch(r"[0-9]{1,9}", count):
        (at / "count").error(f"{quoted(count)} is not a count", "write a whole number")
        return
    for copy in range(int(count)):
        yield NodeSpec(name if count == "1" else f"{name}-{copy}", capacity, instance_type=kind)


def _cell_amount(cell: str, resource: str, unit: str) -> int:
    if unit in ("m", "Mi", "M") and _GROUPED_DIGITS.fullmatch(cell):
        raise ValueError(f"{quoted(cell)} may be a fraction or thousands; write it without the dot")
    text = cell + unit if re.fullmatch(r"[0-9.eE+]+", cell) else cell
    amount = parse_amount(resource, text)
    if resource == MEMORY and 0 < amount < 2**24:
        raise ValueError(f"{quoted(cell)} is only {amount} bytes; add a unit such as Gi")
    if resource not in (VCORE, MEMORY) and amount != math.floor(parse_quantity(text)):
        raise ValueError(f"{quoted(cell)} is not whole; round it")
    return amount
