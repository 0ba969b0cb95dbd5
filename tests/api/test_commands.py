"""The read commands, and the client beneath them."""

import json
import os
import re
import subprocess

import pytest
from typer.testing import CliRunner

from fairfill.cli.main import app
from fairfill.client.api import ApiError, Client
from fairfill.model.colocation import AgentReport, NodeStatus
from fairfill.model.errors import UserError
from fairfill.model.events import NodeChanged, Submitted
from fairfill.model.records import Outcome
from fairfill.model.resources import BATCH_CPU
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec
from tests.support.api_site import ON_DEMAND, running_site
from tests.support.server import FAIRFILL, eventually, running_server

ODD_NAME = "[red]日本\x1b[2J\x9b\u202e\n"


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("commands"), address="0.0.0.0:0") as site:
        for index in range(22):
            site.finish(f"old-{index}", user="bob")
        site.submit("train", "root.eng.batch", tasks=3, cores=2, gibs=4, labels={"name": ODD_NAME})
        site.advance(60)
        site.end("train-0", outcome=Outcome.EVICTED, detail="memory was over its watermark", requeue=True)
        site.advance(30)
        yield site


@pytest.fixture
def fairfill(busy):
    def run(*arguments, **env):
        env = {"FAIRFILL_SERVER": busy.url, "FAIRFILL_TOKEN": busy.tokens.token, **env}
        return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)

    return run


def rows(text):
    return [re.split("  +", line.strip()) for line in text.splitlines()]


def test_apps_shows_the_live_ones_and_says_when_finished_ones_are_left_out(fairfill):
    result = fairfill("apps")
    header, train, *finished = rows(result.stdout)
    shown = dict(zip(header, train, strict=True))
    assert [shown[name] for name in ("ID", "STATE", "RAN", "CORE TIME", "USING")] == [
        *("train", "Running", "1m30s", "6m", "4 vcore, 8Gi memory"),
    ]
    assert (len(finished), "add --all" in result.stderr) == (20, True)
    assert len(rows(fairfill("apps", "--all").stdout)) == 24


def test_filters_reach_the_server_and_json_is_the_apis_own(fairfill, busy):
    assert json.loads(fairfill("apps", "--json").stdout) == busy.get("/ws/v1/apps", busy.tokens.token)
    assert len(json.loads(fairfill("apps", "--json", "--user", "bob", "--limit", "3").stdout)) == 3
    for option in "--status", "--state":
        assert [row[0] for row in rows(fairfill("apps", option, "running").stdout)] == ["ID", "train"]
    with pytest.raises(UserError, match=r"^--status: 'cancelled' is not one of New, .* is Failed"):
        fairfill("apps", "--status", "cancelled")


@pytest.mark.parametrize("command", ["apps", "apps --json", "app train", "app train --json"])
def test_a_name_cannot_steer_the_terminal(fairfill, command):
    printed = fairfill(*command.split()).stdout
    assert "[red]日本\\" in printed
    assert printed.replace("\n", "").isprintable()


def test_why_gives_the_cause_the_place_and_past_evictions(fairfill):
    printed = fairfill("why", "train").stdout
    assert "1 task waits: it needs 2 vcore, and queue root.eng.batch has a maximum of 4" in printed
    assert "It is number 1 among" in printed
    assert "train-0 was evicted: memory was over its watermark" in printed
    assert json.loads(fairfill("why", "train", "--json").stdout)["waiting"][0]["cause"] == "queue maximum"
    assert fairfill("why", "old-1").stdout.startswith("old-1 is Completed")
    for name in ("nope", "", "\udcff"):
        with pytest.raises(UserError, match="there is no application '"):
            fairfill("why", name)


def test_why_says_that_the_machine_is_too_busy_to_lend(site, fairfill):
    def why(paused=""):
        amounts = {"vcore": 8000}, {"vcore": 7100}, {}, {BATCH_CPU: 50}
        site.report(AgentReport(NodeStatus("node-1", site.now, *amounts, {}, [], paused)))
        return fairfill("why", "render", FAIRFILL_SERVER=site.url).stdout

    site.send(NodeChanged(NodeSpec("node-1", {"vcore": 8000, BATCH_CPU: 50})))
    task = TaskSpec("render-0", {BATCH_CPU: 1000}, site.now)
    site.send(Submitted(AppSpec("render", "ann", site.now, queue="root.ops"), [task]))
    assert "the machine is too busy to lend more than 0.05 vcore, with other work using 7.1 vcore" in why()
    assert "lending is paused: memory is short" in why("memory is short")
    printed = fairfill("app", "render", FAIRFILL_SERVER=site.url).stdout
    assert ("1 lent vcore" in printed, BATCH_CPU in printed) == (True, False)


def test_queues_and_nodes_show_use_beside_capacity(fairfill):
    batch = ["root.eng.batch", "1", "1", "4 vcore, 8Gi memory", "2 vcore, 4Gi memory", "-", "4 vcore"]
    assert batch in rows(fairfill("queues").stdout)
    assert rows(fairfill("nodes").stdout)[1] == ["node-1", "2", "4/8", "8Gi/32Gi", "-", "ready"]


def test_queues_says_when_the_file_on_disk_is_not_in_force():
    with running_server(queues=ON_DEMAND) as server:
        assert server.run("queues").stderr == ""
        server.queue_file.write_text(ON_DEMAND.replace("vcore: 4", "vcore: lots"))
        notes = eventually(lambda: server.run("queues").stderr)
        assert "was refused, so these queues are from the one before" in notes
        assert "'lots'" in notes


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "IST-5:30"])
def test_a_time_copied_from_the_table_means_the_same_in_a_filter(busy, zone):
    def listed(*words):
        env = {**os.environ, "TZ": zone, "FAIRFILL_TOKEN": busy.tokens.token}
        command = [FAIRFILL, "apps", "--server", busy.url, "--search", "train", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    shown = re.search(r"2027-01-15 17:\S+", listed())[0]
    assert (listed("--until", shown), shown in listed("--until", f"{shown}.5")) == ("", True)
    assert "2027-01-15 12:" in listed("--time-zone", "UTC")


def test_a_token_file_works_as_an_editor_saves_it(fairfill, busy, tmp_path):
    with pytest.raises(UserError, match="--token-file or FAIRFILL_TOKEN"):
        fairfill("apps", FAIRFILL_TOKEN=None)
    (tmp_path / "token").write_text(f" {busy.tokens.token_for('alice')}\r\n\r\n", encoding="utf-8-sig")
    assert len(rows(fairfill("apps", "--token-file", str(tmp_path / "token")).stdout)) == 2


def test_a_program_without_a_token_is_told_of_the_clients_own_argument(busy):
    with pytest.raises(ApiError, match=r"^A token is needed; give one with Client\(token=...\)$"):
        Client(busy.url).overview()


def test_the_client_follows_every_page(busy):
    client = Client(busy.url.removeprefix("http://") + "/", busy.tokens.token)
    assert len(client.apps(applicationState=["completed", "failed"], limit=5)) == 22
    assert client.get("ws/v1/usage?by=queue", dict, step="day")["by"] == ["queue"]
    with pytest.raises(ApiError) as refusal:
        client.node("nope")
    assert (refusal.value.status, str(refusal.value)) == (404, "Node not found")


def test_the_local_server_is_found_on_any_port_and_with_its_token():
    with running_server("--listen", "0.0.0.0:0") as server:
        job = server.submit("true")
        assert [each["applicationID"] for each in json.loads(server.run("apps", "--json").stdout)] == [job]
        assert server.run("why", job.removeprefix("job-")).stdout.startswith(f"{job} is ")
        server.wait_for(job)
        assert job in server.run("usage", "--by", "application", "--application", "1").stdout
        assert server.run("token").stdout == (server.state / "api-token").read_text()
        state = server.state
    env = {**os.environ, "FAIRFILL_STATE": str(state)}
    stopped = subprocess.run([FAIRFILL, "apps"], env=env, capture_output=True, text=True)
    assert (stopped.returncode, "start one with `fairfill serve`" in stopped.stderr) == (1, True)
