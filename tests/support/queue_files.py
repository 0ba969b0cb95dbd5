"""Short ways to write queue files in tests, and to read what came of them."""

import os
from textwrap import dedent, indent

import pytest

from fairfill.config.loading import parse_config
from fairfill.config.problems import ConfigError

FUZZ = int(os.environ.get("FAIRFILL_TEST_FUZZ", "1"))  # Multiplies the examples that files are fuzzed with.


def queue_file(children="", partition="", root=""):
    """A file whose root admits everyone. With nothing else given, its children start on line 7."""
    return (
        "partitions:\n  - name: default\n    queues:\n      - name: root\n        submitacl: '*'\n"
        + "        queues:\n"
        + _block(children, 10)
        + _block(root, 8)
        + _block(partition, 4)
    )


def _block(text, depth):
    return indent(dedent(text).strip("\n"), " " * depth) + "\n" if text else ""


def queue_at(loaded, path):
    queue = loaded.partition.root
    for name in path.split(".")[1:]:
        (queue,) = (child for child in queue.children if child.name == name)
    return queue


def errors_of(text):
    with pytest.raises(ConfigError) as caught:
        parse_config(text)
    return caught.value.problems


def only_error(text):
    (problem,) = errors_of(text)
    return str(problem)


def only_warning(loaded):
    (problem,) = loaded.warnings
    return str(problem)
