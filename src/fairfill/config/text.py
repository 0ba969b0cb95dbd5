"""A file's bytes as the text that its author saw, whatever saved it or it was pasted from."""

import json
import re

from fairfill.config.problems import MAX_BYTES, ConfigError, Findings, Problem, Source

_ODD_SPACES = {
    **dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u200b\u2060\ufeff", ""),
}
_ODD_SPACE_OUTSIDE_COMMENT = re.compile(f"^[^#\\n]*[{''.join(_ODD_SPACES)}]", re.MULTILINE)


def require_within(limit: int, data: bytes, file: str, fix: str = "") -> None:
    if len(data) > limit:
        raise ConfigError(Problem(file, cause=f"is larger than the limit of {limit // 2**20} MiB", fix=fix))


def decoded(data: bytes, source: Source) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = source.lines_above + data[: error.start].decode(encoding, "replace").count("\n") + 1
        problem = Problem(source.name, line, "", f"is not text: {error.reason}", "save it as UTF-8")
        raise ConfigError(problem) from None


def as_seen(data: bytes, source: Source, findings: Findings) -> str:
    """Web pages and chat programs put in spaces that look like plain ones, or like nothing."""
    require_within(MAX_BYTES, data, source.name)
    text = decoded(data, source)
    if not text.isascii() and (odd := _ODD_SPACE_OUTSIDE_COMMENT.search(text)):
        line = source.lines_above + text.count("\n", 0, odd.end()) + 1
        cause = "has no-break or invisible spaces, first here, which are read as they look"
        findings.warn(
            Problem(source.name, line, "", cause, "retype them, or other programs will misread them")
        )
        for space, plain in _ODD_SPACES.items():
            text = text.replace(space, plain)
    return text
