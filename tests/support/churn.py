"""A stream of pods on a small cluster, and a stand-in kubelet that checks where they land."""

import http.client
import random
import threading
import time
from collections import Counter
from contextlib import suppress

from fairfill.model.durations import SECOND
from tests.support.control_plane import Refused
from tests.support.kube_objects import eventually, member, node

NODES, CORES, APPS, LIVE_PODS = 3, 4, 3, 16


class Churn:
    """Only this kubelet ends pods, and it looks first, so it cannot miss an overcommitted node."""

    def __init__(self, work):
        self.deletes = True  # Whether it also deletes pods, and makes new ones under their names.
        self.ran = {}  # By uid: when it was bound, and the second in which it was said to finish.
        self.overcommitted = []
        self._work = work
        self._random = random.Random(7)
        self._names = (f"pod-{i}" for i in range(10**6))
        self._feeding = self._running = True
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._work.add_nodes(*(node(f"n{i}", cpu=CORES) for i in range(NODES)))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._running = False
        self._thread.join()

    def until_more_have_run(self, count=10):
        goal = len(self.ran) + count
        eventually(lambda: len(self.ran) >= goal)

    def drain(self):
        """No pod may be stuck."""
        self._feeding = False
        eventually(lambda: not self._unfinished())
        self.__exit__()

    def check_the_bill(self, server):
        assert not self.overcommitted

        def tasks():
            found = [task for i in range(APPS) for task in server.app(f"churn-{i}")["tasks"]]
            assert all("end" in task for task in found)
            return found

        billed = eventually(tasks)
        assert Counter(task["taskId"] for task in billed) == Counter(self.ran.keys())
        for task in billed:
            node_name, start, finished = self.ran[task["taskId"]]
            assert (task["nodeId"], task["start"]) == (node_name, start)
            assert finished is None or finished * SECOND <= task["end"] < (finished + 1) * SECOND

    def _unfinished(self):
        return self._work.all(fieldSelector="status.phase=Pending")

    def _run(self):
        while self._running:
            with suppress(OSError, Refused, http.client.HTTPException):  # The API server may be restarting.
                self._step(self._unfinished())
            time.sleep(0.05)

    def _step(self, pods):
        bound = {name: each for name, each in pods.items() if "nodeName" in each["spec"]}
        used = Counter()
        for each in bound.values():
            used[each["spec"]["nodeName"]] += int(
                each["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            )
        self.overcommitted += [(name, cores) for name, cores in used.items() if cores > CORES]
        for name in self._random.sample(sorted(bound), min(2, len(bound))):
            meta = bound[name]["metadata"]
            placed = (bound[name]["spec"]["nodeName"], int(meta["annotations"]["fairfill.io/bound-at"]))
            if self.deletes and self._feeding and self._random.random() < 0.3:
                self.ran[meta["uid"]] = (*placed, None)
                self._work.delete(name)
                self._create(name)
            else:
                now = int(time.time())
                self.ran[meta["uid"]] = (*placed, now)
                self._work.finish(name, at=now)
        if self._feeding:
            for _ in range(LIVE_PODS - len(pods)):
                self._create(next(self._names))

    def _create(self, name):
        self._work.create(
            member(f"churn-{self._random.randrange(APPS)}", name, cpu=self._random.randint(1, 3))
        )
