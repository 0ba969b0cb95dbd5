"""What holds for every command: help, completion, and failures outside the product."""

import os
import re
import shlex
import subprocess
from importlib.metadata import version

import pytest
from typer.main import get_command

from fairfill.cli.main import app
from tests.support.queue_files import queue_file
from tests.support.server import FAIRFILL


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        elif not command.hidden:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands(get_command(app)))


def run(*words, stdout=subprocess.PIPE, **env):
    env = {**os.environ, **env}
    return subprocess.run([FAIRFILL, *words], env=env, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example_that_it_accepts(name):
    examples = re.findall(rf"^\s*(?:Example: )?fairfill {name}\b([^>\n]*)", COMMANDS[name].help, re.MULTILINE)
    assert examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_names_its_value_rather_than_a_python_type(name):
    options = [each for each in COMMANDS[name].params if each.param_type_name == "option"]
    assert [each.name for each in options if not (each.is_flag or each.metavar)] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("us", "usage"), ("usage --pr", "--prices"), ("usage --by q", "queue"), ("apps --status f", "failed")],
)
def test_the_shell_completes_commands_options_and_values(typed, offered):
    place = {"COMP_WORDS": f"fairfill {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert run(_FAIRFILL_COMPLETE="complete_bash", **place).stdout.split() == [offered]


def test_the_version_is_that_of_the_package():
    assert run("--version").stdout == f"fairfill {version('fairfill')}\n"


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_is_one_line(unbuffered):
    with open("/dev/full", "w") as full:
        done = run("--version", stdout=full, PYTHONUNBUFFERED=unbuffered)
    assert (done.returncode, done.stderr) == (1, "fairfill: No space left on device\n")


def test_a_reader_that_has_gone_is_no_cause_for_complaint():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        assert run("--version", stdout=pipe, PYTHONUNBUFFERED="").stderr == ""


def test_a_path_that_the_system_refuses_is_named():
    path = "/" + "x" * 300
    assert run("apps", "--state", path).stderr == f"fairfill: {path}: File name too long\n"


def test_output_is_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "queues.yaml").write_text(queue_file("- name: a"))
    assert "└── a" in run("check", tmp_path / "queues.yaml", PYTHONIOENCODING="latin-1").stdout
