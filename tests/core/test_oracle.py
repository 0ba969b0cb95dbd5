"""Scenarios of our own, with the outcomes that YuniKorn's core gave for them."""

import json
from pathlib import Path

import pytest

from fairfill.model.events import NodeChanged
from fairfill.model.specs import NodeSpec

SCENARIOS = json.loads(Path(__file__).with_name("scenarios.json").read_text())


@pytest.mark.parametrize("case", SCENARIOS, ids=lambda case: case["name"])
def test_the_outcome_is_yunikorns(cluster, case):
    cluster.given(case["config"], nodes=0)
    cluster.send(*(NodeChanged(NodeSpec(node["name"], node["resources"])) for node in case["nodes"]))
    jobs = {}
    for wave in 1, 2:
        events = []
        for app in (app for app in case["apps"] if app["wave"] == wave):
            job = cluster.job(app["queue"], app["user"], groups=tuple(app["groups"]), tags=app["tags"])
            jobs[app["id"]] = job
            events += [
                job.new_tasks(
                    ask["count"],
                    resources=ask["resources"],
                    priority=app["priority"],
                    may_preempt=app["mayPreempt"],
                )
                for ask in app["asks"]
            ]
        cluster.send(*events)
    if case["name"].startswith("preemption/"):
        cluster.advance("35s")

    for name, expected in case["expected"].items():
        job = jobs[name]
        assert (job.state == "Rejected", job.record.queue or None, job.running, job.evicted) == (
            expected["rejected"],
            expected["queue"],
            expected["allocated"],
            expected.get("preempted", 0),
        ), name
