"""`fairfill check`, and the examples in the queue reference."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fairfill.config.builtin import KUBERNETES, ONE_MACHINE, account_tags
from fairfill.config.loading import parse_config
from fairfill.config.properties import PROPERTIES, policy_of
from fairfill.core.scheduler import Scheduler
from fairfill.model.queues import QueuePolicy
from fairfill.model.specs import AppSpec
from tests.support.queue_files import queue_file

REFERENCE = (Path(__file__).parents[2] / "docs/queues.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```.*?```console\n\$ fairfill (.*?)\n(.*?)```", REFERENCE, re.DOTALL)


@pytest.fixture
def check(tmp_path):
    def run(text, command="check queues.yaml"):
        (tmp_path / "queues.yaml").write_text(text)
        arguments = [Path(sys.executable).with_name("fairfill"), *shlex.split(command)]
        return subprocess.run(arguments, cwd=tmp_path, input=text, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(("text", "command", "shown"), EXAMPLES, ids=range(REFERENCE.count("```yaml")))
def test_each_example_prints_what_the_reference_shows(check, text, command, shown):
    done = check(text, command)
    assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), done.stdout + done.stderr, re.DOTALL)
    assert done.returncode == shown.startswith("fairfill: ")


def test_the_reference_gives_each_propertys_real_default():
    documented = dict(
        re.findall(r"^\| `([a-z]+\.[a-z.]+)` \| [^|]+ \| `(\w+)` \| \w", REFERENCE, re.MULTILINE)
    )
    assert documented == {key: known.default for key, known in PROPERTIES.items() if known.field}
    assert policy_of(documented) == QueuePolicy()


def test_a_warning_fails_only_a_strict_check(check):
    text = queue_file("- {name: a, properties: {priority.ofset: 3}}")
    lenient, strict = check(text), check(text, "check - --strict")
    assert (lenient.returncode, strict.returncode) == (0, 1)
    assert lenient.stderr.startswith("warning: queues.yaml:7: queues.root.a.properties.priority.ofset: ")


def test_the_tree_shows_what_is_in_force_and_no_retired_value_is_recommended(check):
    done = check(
        queue_file(
            "- {name: a, properties: {application.sort.policy: sjf, fairshare.half-life: 1h}}\n"
            "- {name: b, properties: {application.sort.policy: stateaware, fairshare.halflife: 1h}}"
        )
    )
    assert re.findall(r"\S+\.\S+: .*", done.stdout) == [
        "application.sort.policy: fifo ('sjf' is ignored)",
        "fairshare.half-life: 1h (ignored)",
        "application.sort.policy: fifo (written as stateaware)",
        "fairshare.halflife: 1h",
    ]
    assert "write one of fifo, fair, shortest\n" in done.stderr


def test_a_price_file_is_checked_as_one(check):
    assert "valid prices" in check("currency: USD\nperHour: {cpu: 1}").stdout
    assert "did you mean memory?" in check("per_hour: {memroy: 1}").stderr


def test_a_rejected_application_is_told_why_and_escape_codes_stay_text(check):
    done = check(queue_file("- name: a"), "check queues.yaml --user '\x1b[2J' --queue b")
    assert done.returncode == 0
    assert "user \\x1b[2J is rejected:\n  rule 1 (provided): queue root.b does not exist" in done.stdout


def test_an_agent_config_is_checked_alone_or_beside_queues(check):
    agent = "agent: {config: {globalConfig: {evictingConfig: {evictingCPULowWatermark: %d}}}}\n"
    assert check(agent % 20).stdout == "queues.yaml: a valid agent config (nodesConfig entries: 0)\n"
    assert "low watermark is higher" in check(agent % 99).stderr
    both = check(agent % 20 + "queues: {partitions: [{queues: [{name: a.b}]}]}")
    assert (both.returncode, "is not a queue name" in both.stderr) == (1, True)


@pytest.mark.parametrize("command", ["check /dev/zero", "replay /dev/zero", "replay log --nodes /dev/zero"])
def test_an_endless_file_is_refused_under_a_memory_cap(command):
    program = Path(sys.executable).with_name("fairfill")
    done = subprocess.run(
        ["prlimit", f"--as={2**30}", program, *command.split()], capture_output=True, text=True
    )
    assert re.fullmatch("fairfill: /dev/zero: .* the limit of .*\n", done.stderr)


def lands_in(builtin, user, queue="", **tags):
    app = AppSpec("app", user, 0, queue=queue, tags={**tags, **account_tags(user)})
    return Scheduler(parse_config("", builtin=builtin).partition).route(app).queue


def test_on_one_machine_a_queue_is_made_on_demand_or_for_the_user():
    assert lands_in(ONE_MACHINE, "ann", "Research") == "root.research"
    assert lands_in(ONE_MACHINE, "ann") == "root.ann"


def test_every_account_gets_a_queue_of_its_own():
    users = ["root", "1000", "ann.lee", "CORP\\ann", "CORP ann", "web$", "josé", "josè", "a." * 40, "\udcff"]
    queues = {lands_in(ONE_MACHINE, user) for user in users}
    assert len(queues - {None}) == len(users)


def test_on_kubernetes_a_label_cannot_take_a_pod_out_of_its_namespaces_queue():
    assert lands_in(KUBERNETES, "ann", "root.other", namespace="etl") == "root.etl"
