"""Fairfill and the real kube-scheduler, on the same random clusters.

kube-scheduler shows an extender every node that passed its filters. Ours notes them, and then steers the pod
to the node that Fairfill chose, or to none, so that both schedulers always look at the same cluster.
"""

import asyncio
import json
import os
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.constrained import watching
from tests.support.control_plane import Refused
from tests.support.kube_objects import NODES, eventually
from tests.support.random_clusters import NAMESPACES, RandomCluster

SEEDS = range(int(os.environ.get("FAIRFILL_TEST_SEEDS", "8")))


@contextmanager
def steered_kube_scheduler(plane, chosen):
    """Gives the nodes that it accepted for each pod at its first try, as they become known."""
    accepted = {}

    class Extender(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name = asked["Pod"]["metadata"]["name"]
            nodes = accepted.setdefault(name, set(asked["NodeNames"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NodeNames": list(nodes & {chosen.get(name)})}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Extender) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
            with plane.kube_scheduler(
                extenders=[extender], podInitialBackoffSeconds=600, podMaxBackoffSeconds=600
            ):
                yield accepted
        finally:
            server.shutdown()


def build(plane, world):
    for name, labels in NAMESPACES.items():
        with suppress(Refused):
            plane.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    for path, body in world.storage():
        plane.create(path, body)
        if body["metadata"]["name"].startswith("free"):
            plane.patch(f"{path}/{body['metadata']['name']}/status", {"status": {"phase": "Available"}})
    nodes = [plane.create(NODES, world.node(name)) for name in world.names]

    async def read_storage():
        async with watching(plane, *nodes) as scene:
            return scene

    scene = asyncio.run(read_storage())
    for name, labels in NAMESPACES.items():
        scene.constraints.set_namespace(name, labels)
    return scene


def create(plane, namespace, body, **options):
    return plane.create(f"/api/v1/namespaces/{namespace}/pods", body, **options)


def has_tried_all(plane, accepted, count):
    pods = plane.list("/api/v1/pods", fieldSelector="spec.nodeName=")
    refused = {each["metadata"]["name"] for each in pods if each["status"].get("conditions")}
    return len(refused | accepted.copy().keys()) == count


@pytest.mark.parametrize("seed", SEEDS)
def test_both_accept_the_same_nodes(cluster, seed):
    world = RandomCluster(seed)
    scene = build(cluster, world)
    work = {f"work{index}": world.pod(f"work{index}", "500m", chance=0.13) for index in range(45)}
    # These ask for no resources, so that every node's verdict shows.
    probes = {f"probe{index}": world.pod(f"probe{index}", None) for index in range(110)}
    tasks = {name: scene.task(create(cluster, *made, dryRun="All")) for name, made in (work | probes).items()}
    for name in list(probes)[::2]:  # Half the counts are kept up as pods come, and half are built afterwards.
        scene.verdicts(tasks[name])

    chosen = scene.schedule([tasks[name] for name in work])
    left = [name for name in work if name not in chosen]
    ours = {name: scene.accepting(tasks[name]) for name in probes}

    with steered_kube_scheduler(cluster, chosen) as accepted:
        for name in chosen:  # One at a time, as those that are there when it starts come in any order.
            create(cluster, *work[name])
            eventually(
                lambda name=name: name in accepted or has_tried_all(cluster, accepted, len(accepted) + 1)
            )
            assert chosen[name] in accepted.get(name, ()), work[name]
        for name in (*left, *probes):
            create(cluster, *(work | probes)[name])
        eventually(lambda: has_tried_all(cluster, accepted, len(tasks)))

    assert {name: accepted[name] for name in left if accepted.get(name)} == {}
    for name in probes:
        assert ours[name] == accepted.get(name, set()), f"{scene.verdicts(tasks[name])} {probes[name]}"
    sizes = Counter(min(len(nodes), 1) for nodes in ours.values())
    assert chosen and left and sizes[0] and sizes[1], "the cluster is too easy or too hard to show anything"
