"""Short ways to write nodes and pods."""

import json
import time

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"


def node(name, cpu="4", memory="16Gi", labels=None, extra=None, **spec):
    """`extra` adds resources; other keywords, such as `taints`, go into the spec."""
    room = {"cpu": str(cpu), "memory": memory, "pods": "110", **(extra or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(name="main", cpu=None, memory=None, extra=None, **fields):
    requests = {key: str(value) for key, value in (("cpu", cpu), ("memory", memory)) if value is not None}
    # Kubernetes wants extended resources to have a limit equal to the request.
    resources = {"requests": {**requests, **(extra or {})}, "limits": extra or {}}
    return {"name": name, "image": "pause", "resources": resources, **fields}


def pod(name, cpu="1", memory=None, extra=None, labels=None, annotations=None, owners=(), **spec):
    """Other keywords go into the spec. It is Fairfill's unless `schedulerName` says otherwise."""
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**metadata, "ownerReferences": list(owners)},
        "spec": {
            "schedulerName": "fairfill",
            "terminationGracePeriodSeconds": 0,
            "containers": [container("main", cpu, memory, extra)],
            **spec,
        },
    }


def eventually(check, seconds=60):
    """Polls until `check` returns something true without a failed assertion or lookup, and returns that."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
            return result
        except AssertionError, LookupError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause := min(2 * pause, 0.05))


def member(app_id, name, queue=None, user=None, labels=None, annotations=None, **fields):
    """A pod of an application, labelled as for YuniKorn."""
    labels = {"applicationId": app_id, **({"queue": queue} if queue else {}), **(labels or {})}
    identity = {"yunikorn.apache.org/user.info": json.dumps({"user": user})} if user else {}
    return pod(name, labels=labels, annotations={**identity, **(annotations or {})}, **fields)


def owner(created):
    """An owner reference to an object that the API server has returned."""
    meta = created["metadata"]
    return {
        "apiVersion": created["apiVersion"],
        "kind": created["kind"],
        "name": meta["name"],
        "uid": meta["uid"],
    }
