"""YAML as a tree that keeps line numbers and leaves scalars as text, within fixed limits.

libyaml parses. Its composer is not used, because it builds a file's whole tree before any limit can apply.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct

from fairfill.config.problems import ConfigError, Findings, Problem, Source, quoted
from fairfill.config.text import as_seen

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
_CHARACTERS_PER_VALUE = 100  # A long text counts as several values, or aliases could repeat it without end.
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_FALSE_DASH = re.compile(r"^ *[\u2013\u2014\u2022\u2212] ", re.MULTILINE)
_JSON_SURROGATES = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_SYNTAX_FIXES = {
    "nesting depth": f"keep within the limit of {MAX_DEPTH} levels",
    "tab character": "indent with spaces, not tabs",
    "cannot start any token": "indent with spaces, not tabs, and quote text that starts with @, ` or %",
    "alias": "quote a star, as in '*'",
    "mapping values are not allowed": "check the indentation, and quote text that holds ': '",
}


class Node(Struct, gc=False):
    value: str | list[Node] | dict[str, Node] | None
    line: int  # Of its key, when it has one.
    plain: bool = False  # A scalar without quotes.
    text_line: int = 0  # For a `|` block, the line of the bar.
    size: int = 1  # With aliases written out.
    depth: int = 1

    def get(self, key: str) -> Node:
        """The entry with this key, or a null."""
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return found or Node(None, self.line)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def entries(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Node]:
        return self.value if isinstance(self.value, list) else []

    def to_builtins(self) -> Any:
        """Plain dicts and lists, with every scalar as text."""
        if isinstance(self.value, dict):
            return {key: node.to_builtins() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.to_builtins() for node in self.value]
        return self.value


def read_documents(data: bytes, source: Source, findings: Findings | None = None) -> list[Node]:
    """The documents that are not empty. Duplicate keys go to `findings` if given, and raise if not."""
    found = findings or Findings()
    text = as_seen(data, source, found)
    if text.lstrip().startswith(("{", "[")):  # YAML lacks only this of JSON: an emoji as two escapes.
        text = _JSON_SURROGATES.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
    try:
        documents = [each for each in _Reader(text, source, found).documents() if each.value is not None]
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_syntax_problem(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = source.lines_above + text.encode().count(b"\n", 0, error.position) + 1
        cause = f"is not text: it holds the control character U+{error.character:04X}"
        raise ConfigError(Problem(source.name, line, "", cause, "remove it")) from None
    except UnicodeDecodeError:
        raise ConfigError(Problem(source.name, cause="has a tag that is not text")) from None
    if findings is None:
        found.raise_errors()
    return documents


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, source: Source) -> Problem:
    cause = " ".join(filter(None, (error.problem, error.context)))
    if error.context_mark:
        cause += f" that starts on line {source.lines_above + error.context_mark.line + 1}"
    fixes = (fix for sign, fix in _SYNTAX_FIXES.items() if sign in cause)
    line = source.lines_above + error.problem_mark.line + 1 if error.problem_mark else 0
    fix = next(fixes, "check the indentation, quotes and brackets here")
    if dash := _FALSE_DASH.search(text):
        dash_line = source.lines_above + text.count("\n", 0, dash.end()) + 1
        fix = f"retype the dash on line {dash_line} as a plain -"
    return Problem(source.name, line, "", f"is not valid YAML: {cause}", fix)


class _Reader:
    """Builds from the parser's events, so that it can stop at a limit before the rest is parsed."""

    def __init__(self, text: str, source: Source, findings: Findings) -> None:
        self._next = yaml.CSafeLoader(text).get_event
        self._source = source
        self._findings = findings
        self._values = 0
        self._anchors: dict[str, Node] = {}

    def documents(self) -> Iterator[Node]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 1)

    def _node(self, event: Any, level: int) -> Node:
        line = self._source.lines_above + event.start_mark.line + 1
        before = self._values
        if isinstance(event, yaml.ScalarEvent):
            text = event.value
            self._count(1 + len(text) // _CHARACTERS_PER_VALUE, level, line)
            if event.style or event.tag == "tag:yaml.org,2002:str":
                node = Node(text, line, False, line if event.style == "|" else 0)
            elif text in _NULLS:
                node = Node(None, line, True)
            elif text[0] in _CURLY_QUOTES and text[-1] in _CURLY_QUOTES:
                cause = f"the curly quotes of {quoted(text)} are read as straight ones"
                fix = "retype them, or other programs will misread them"
                self._findings.warn(Problem(self._source.name, line, "", cause, fix))
                node = Node(text[1:-1], line)
            else:
                node = Node(text, line, True)
        elif isinstance(event, yaml.AliasEvent):
            if (target := self._anchors.get(event.anchor or "")) is None:
                cause = f"the alias {quoted(f'*{event.anchor}')} has no complete anchor above it"
                raise self._fatal(line, cause, "define it first, or quote the text")
            self._count(target.size, level + target.depth - 1, line)
            return Node(target.value, line, target.plain, target.text_line, target.size, target.depth)
        else:
            self._count(1, level, line)
            children = []
            while not isinstance(inner := self._next(), yaml.CollectionEndEvent):
                children.append(self._node(inner, level + 1))
            node = Node(children if isinstance(event, yaml.SequenceStartEvent) else self._map(children), line)
            node.depth = 1 + max((child.depth for child in children), default=0)
        node.size = self._values - before
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _map(self, keys_and_values: list[Node]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for key, node in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            node.line = key.line
            if isinstance(key.value, (list, dict)):
                raise self._fatal(key.line, "a key is a list or a block", "render {{ templates }} first")
            if (first := entries.setdefault(key.text, node)) is not node:
                cause = f"is a duplicate of the key on line {first.line}"
                fix = "remove one, or start a new list item with '- '"
                self._findings.error(Problem(self._source.name, key.line, key.text[:80], cause, fix))
        if (merged := entries.pop("<<", None)) is not None:
            for block in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(block.value, dict):
                    raise self._fatal(merged.line, "<< merges something that is not a block of keys")
                for name, node in block.value.items():
                    entries.setdefault(name, node)
        return entries

    def _count(self, values: int, level: int, line: int) -> None:
        self._values += values
        if level > MAX_DEPTH:
            raise self._fatal(line, f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES:
            cause = f"holds more than the limit of {MAX_VALUES:,} values, with aliases written out"
            raise self._fatal(line, cause)

    def _fatal(self, line: int, cause: str, fix: str = "") -> ConfigError:
        return ConfigError(Problem(self._source.name, line, "", cause, fix))
