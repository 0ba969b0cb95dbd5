"""Any pod in the cluster can reach the webhook, and while it is down no batch work starts."""

import json
import random
import resource
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection

import psutil
import pytest

from fairfill.kube.names import USER_INFO
from fairfill.kube.webhook.server import LARGEST_REVIEW, MOST_CONNECTIONS
from tests.support.chart import HERE
from tests.support.kube_objects import PODS, container, eventually, pod


class Caller:
    def __init__(self, installed):
        authority = installed.plane.get(f"{HERE}/configmaps/fairfill-ca")["data"]["ca.crt"]
        self._trust, self._port = ssl.create_default_context(cadata=authority), installed.ports["webhook"]
        self._trust.check_hostname = False

    def connection(self):
        return closing(HTTPSConnection("127.0.0.1", self._port, context=self._trust, timeout=60))

    def ask(self, body, headers=None):
        """The status or, if that is 200, whether it was allowed."""
        with self.connection() as connection:
            connection.request("POST", "/admit", body, headers or {})
            response = connection.getresponse()
            return json.load(response)["response"]["allowed"] if response.status == 200 else response.status


@pytest.fixture
def caller(installed):
    """It leaves the webhook 256 MiB more than it has."""
    pid = installed.webhook_process.pid
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, (psutil.Process(pid).memory_info().data + 2**28, before[1]))
    yield Caller(installed)
    resource.prlimit(pid, resource.RLIMIT_DATA, before)
    assert installed.admits_pods()
    assert "Traceback" not in installed.log("webhook")


def review(kind="Pod", **fields):
    request = {"uid": "1", "kind": {"kind": kind}, "namespace": "default", **fields}
    return json.dumps({"request": request}, separators=",:")


def test_what_is_not_a_review_of_a_pod_gets_a_plain_refusal(caller):
    for body in ("", "{}", '{"request": {"object": {"a": ' + "[" * 50_000, b'{"request": {"uid": "\xff"}}'):
        assert caller.ask(body) == 400
    for odd in ({"spec": 7}, {"spec": {"template": {"metadata": {"annotations": ["a"]}}}}):
        assert caller.ask(review("Job", object=odd)) is False
    assert caller.ask(review(object=pod("deep", annotations={USER_INFO: '{"a":' + "[" * 50_000}))) is False


def test_a_review_that_is_too_large_is_refused_before_it_is_sent(caller):
    assert caller.ask(None, {"Content-Length": LARGEST_REVIEW + 1}) == 413
    assert caller.ask(None, {"Transfer-Encoding": "chunked"}) == 411


def test_reviews_that_would_swell_when_decoded_are_answered_under_a_memory_cap(caller):
    swelling = "[" + "{}," * 2_300_000 + "{}]"
    objects = {"spec": {"containers": "HERE"}}, {"metadata": {"ownerReferences": "HERE"}}
    bodies = [review(object=each).replace('"HERE"', swelling).encode() for each in objects]

    with ThreadPoolExecutor(12) as callers:
        assert list(callers.map(caller.ask, bodies * 6)) == [True, False] * 6


def test_stalled_callers_shut_nobody_out(installed, caller):
    with ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS + 50):
            connection = stack.enter_context(caller.connection())
            with suppress(OSError):
                connection.request("POST", "/admit", b"{", {"Content-Length": 1000})
        assert installed.admits_pods()
        eventually(lambda: psutil.Process(installed.webhook_process.pid).num_fds() < MOST_CONNECTIONS + 40)


def test_a_pod_as_large_as_the_cluster_can_store_is_stamped(installed):
    large = pod(
        "large", annotations={"note": "<" * 100_000}, containers=[container(args=["x" * 1000] * 1200)]
    )

    assert USER_INFO in installed.plane.create(PODS, large, dryRun="All")["metadata"]["annotations"]


def test_reviews_with_a_value_of_the_wrong_type_anywhere_are_answered(caller):
    chance = random.Random(1)

    def damaged(value):
        if not isinstance(value, dict) or not value or chance.random() < 0.25:
            return chance.choice([None, 7, "", "..", "\ud800", [], [None], {}, {"a": 1}, True])
        key = chance.choice(list(value))
        return {**value, key: damaged(value[key])}

    body = pod("odd", annotations={USER_INFO: "{}"})
    for _ in range(60):
        kind, where = chance.choice([("Pod", "default"), ("Eviction", "default"), ("ConfigMap", "fairfill")])
        fields = {"namespace": where, "name": "yunikorn-configs", "object": body, "oldObject": body}
        request = json.loads(review(kind, userInfo={"username": "ann", "groups": []}, **fields))["request"]
        assert caller.ask(json.dumps({"request": damaged(request)})) in (True, False, 400)
