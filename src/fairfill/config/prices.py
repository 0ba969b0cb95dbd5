"""Reads the price file."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path

from fairfill.config.problems import ConfigError, Findings, Place, Problem, Source, quoted, read_file
from fairfill.config.yaml_tree import Node, read_documents
from fairfill.model.prices import LENT_FROM, Factors, Prices, is_price
from fairfill.model.resources import GPU, MEMORY, PODS, VCORE

_RESOURCES = {
    **{name: name for name in (VCORE, MEMORY, GPU, PODS, "ephemeral-storage")},
    **dict.fromkeys(("cpu", "cpus", "core", "cores", "vcpu"), VCORE),
    **dict.fromkeys(("mem", "ram"), MEMORY),
    **dict.fromkeys(("gpu", "gpus", f"{GPU}s"), GPU),
}
_KEYS = ("currency", "perHour", "instanceTypes", "factors")
_NUMBER = re.compile(r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


def load_prices(path: Path) -> Prices:
    return parse_prices(read_file(path), str(path))


def holds_prices(documents: list[Node]) -> bool:
    keys = {key.lower() for key in _KEYS}
    return any(_bare(key) in keys for document in documents for key in document.entries)


def parse_prices(data: bytes, source: str) -> Prices:
    findings = Findings()
    documents = read_documents(data, Source(source), findings)
    if len(documents) != 1:
        cause = "holds more than one document" if documents else "is empty"
        raise ConfigError(Problem(source, cause=cause, fix="write one, with prices under perHour"))
    top = Place(findings, source, documents[0].line)

    prices = Prices()
    for key, node, at in _known_entries(documents[0], top, _KEYS):
        if key == "currency":
            if not isinstance(node.value, str | None) or len(node.text) > 16 or not node.text.isprintable():
                at.error("must be a short name", "write one such as USD")
            prices.currency = node.text.strip()
        elif key == "perHour":
            prices.per_hour = _rates(node, at)
        elif key == "instanceTypes":
            prices.instance_types = {name: _rates(each, place) for name, each, place in _entries(node, at)}
        else:
            entries = _known_entries(node, at, Factors.__struct_fields__)
            prices.factors = Factors(**{name: _share(each, place) for name, each, place in entries})
    if not (prices.per_hour or prices.instance_types or findings.errors):
        top.error("has no prices", "put them under perHour, as in `cpu: 0.04`")
    findings.raise_errors()
    return prices


def _entries(node: Node, at: Place) -> Iterator[tuple[str, Node, Place]]:
    if not isinstance(node.value, dict | None):
        at.error("must be a block of keys", "write one `name: value` on each line, with no dash")
    return ((key, entry, at.add(key, entry.line)) for key, entry in node.entries.items())


def _bare(key: str) -> str:
    return re.sub("[-_ ]", "", key.lower())


def _known_entries(node: Node, at: Place, known: Iterable[str]) -> Iterator[tuple[str, Node, Place]]:
    unseen = {name.lower(): name for name in known}
    for written, entry, place in _entries(node, at):
        if key := unseen.pop(_bare(written), None):
            yield key, entry, place
        elif written.lower() in _RESOURCES:
            place.error("is a resource, so it does not belong here", "put its price under perHour")
        else:
            fix = place.suggest(written, unseen.values(), f"the keys here are {', '.join(known)}")
            place.error("is not a known key, or is set twice", fix)


def _rates(node: Node, at: Place) -> dict[str, Decimal]:
    rates = {}
    for written, entry, place in _entries(node, at):
        name = _RESOURCES.get(written.lower(), written)
        # A name that matches nothing would make its resource free, in silence.
        if name not in _RESOURCES.values() and "/" not in name and not name.startswith("hugepages-"):
            fix = place.suggest(name, _RESOURCES, f"other resources have a domain, as in {GPU}")
            place.error("is not a resource", fix)
        elif name in LENT_FROM:
            place.error(f"is priced as {LENT_FROM[name]}", "set its share of that price in factors.borrowed")
        elif name in rates:
            place.error(f"is a second price for {name}", "remove one")
        rates[name] = _number(entry, place)
    return rates


def _share(node: Node, at: Place) -> Decimal:
    text = node.text.strip()
    digits = text.removesuffix("%").rstrip()
    if _NUMBER.fullmatch(digits):
        share = Decimal(digits).scaleb(0 if digits == text else -2)
        # A bare 30 that means 30% would multiply the bill by a hundred.
        if share <= 1 and is_price(share):
            return share
    at.error(f"{quoted(text)} is not a share from 0 to 1", "write one such as 0.3 or 30%")
    return Decimal(1)


def _number(node: Node, at: Place) -> Decimal:
    text = node.text.strip()
    if _NUMBER.fullmatch(text) and is_price(Decimal(text)):
        return Decimal(text)
    at.error(
        f"{quoted(text)} is not a number from 0 to 10^12",
        "write one such as 0.04 or 1200, with a decimal point and no commas, symbol or unit",
    )
    return Decimal(0)
