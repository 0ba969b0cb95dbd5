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

from fairfill.kube.constraints.storage_objects import SELECTED_NODE
from tests.support.constrained import watching
from tests.support.control_plane import Refused
from tests.support.kube_objects import NODES, eventually, pod
from tests.support.random_clusters import NAMESPACES, RandomCluster, mounting

SEEDS = range(int(os.environ.get("FAIRFILL_TEST_SEEDS", "6")))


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


def claims_of(body):
    sources = (each.get("persistentVolumeClaim") for each in body["spec"].get("volumes", ()))
    return {source["claimName"] for source in sources if source}


def with_sharers(world, work):
    """Adds, for each unbound claim that several pods may use, two pods that use nothing else."""
    for namespace, claims in world.claims.items():
        for name in sorted(world.shareable.intersection(claims))[:3]:
            for twin in (f"{name}-a", f"{name}-b"):
                work[twin] = (
                    namespace,
                    pod(twin, "100m", volumes=mounting(name), schedulerName="default-scheduler"),
                )
    return work


def hosts_of_reserved_volumes(plane):
    """By claim: the nodes that reach the free volume which kube-scheduler has chosen for it."""
    specs = [each["spec"] for each in plane.list("/api/v1/persistentvolumes") if "hostPath" in each["spec"]]
    return {
        spec["claimRef"]["name"]: set(term["matchExpressions"][0]["values"])
        for spec in specs
        if "claimRef" in spec
        for term in spec["nodeAffinity"]["required"]["nodeSelectorTerms"]
    }


def claims_being_bound(plane):
    claims = [each["metadata"] for each in plane.list("/api/v1/persistentvolumeclaims")]
    provisioning = {meta["name"] for meta in claims if SELECTED_NODE in meta.get("annotations", ())}
    return provisioning | hosts_of_reserved_volumes(plane).keys()


@pytest.mark.parametrize("seed", SEEDS)
def test_both_accept_the_same_nodes(cluster, seed):
    world = RandomCluster(seed)
    scene = build(cluster, world)
    work = {f"work{index}": world.pod(f"work{index}", "500m", chance=0.13) for index in range(40)}
    work = dict(sorted(with_sharers(world, work).items(), key=lambda _: world.random()))
    # These ask for no resources, so that every node's verdict shows.
    probes = {f"probe{index}": world.pod(f"probe{index}", None) for index in range(100)}
    pods = work | probes
    tasks = {name: scene.task(create(cluster, *made, dryRun="All")) for name, made in pods.items()}
    for name in list(probes)[::2]:  # Half the counts are kept up as pods come, and half are built afterwards.
        scene.verdicts(tasks[name])

    chosen = scene.schedule([tasks[name] for name in work])
    left = [name for name in work if name not in chosen]
    ours = {name: scene.accepting(tasks[name]) for name in probes}

    steering, binding, sharers = {}, set(), []
    with steered_kube_scheduler(cluster, steering) as accepted:
        for name in chosen:  # One at a time, as those that are there when it starts come in any order.
            namespace, body = work[name]
            unbound = claims_of(body) & world.unbound.keys()
            if unbound & binding:
                sharers.append(name)
            else:
                steering[name] = chosen[name]
            create(cluster, namespace, body)
            eventually(
                lambda name=name: name in accepted or has_tried_all(cluster, accepted, len(accepted) + 1)
            )
            assert chosen[name] in accepted.get(name, ()), body
            if name in sharers:  # Its two writes to the volume could collide, so we bind this one ourselves.
                metadata = {**body["metadata"], "name": f"{name}-bound"}
                create(
                    cluster,
                    namespace,
                    {"metadata": metadata, "spec": {**body["spec"], "nodeName": chosen[name]}},
                )
            binding |= unbound
        for name in (*left, *probes):
            create(cluster, *pods[name])
        eventually(
            lambda: has_tried_all(cluster, accepted, len(tasks)) and binding <= claims_being_bound(cluster)
        )

    # Where the class can, kube-scheduler would provision a second volume for a claim that it just gave one.
    reserved = hosts_of_reserved_volumes(cluster)

    def theirs(name):
        doubled = [
            each for each in claims_of(pods[name][1]) & reserved.keys() if world.unbound[each] == "either"
        ]
        return accepted.get(name, set()).intersection(*(reserved[each] for each in doubled))

    assert {name: theirs(name) for name in left if theirs(name)} == {}
    assert [name for name in sharers if chosen[name] not in theirs(name)] == []
    for name in probes:
        assert ours[name] == theirs(name), f"{scene.verdicts(tasks[name])} {probes[name]}"
    sizes = Counter(min(len(nodes), 1) for nodes in ours.values())
    assert chosen and left and sizes[0] and sizes[1], "the cluster is too easy or too hard to show anything"
    assert sharers, "no two pods shared a claim that was still binding"
