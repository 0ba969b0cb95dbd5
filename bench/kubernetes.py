"""Binding through a real API server, beside tuned kube-scheduler: `python -m bench.kubernetes [ROW...]`."""

import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from bench._cluster import (
    bindings,
    copy_of,
    cpu_seconds,
    create_all,
    events_written,
    fairfill,
    kube_scheduler,
    peak_mebibytes,
    seed,
    session_for,
)
from bench._report import report
from tests.support.control_plane import ControlPlane
from tests.support.kube_objects import NODES, PODS, node, pod

SCHEDULERS = {"kube-scheduler": kube_scheduler, "Fairfill": fairfill}
ZONE = "topology.kubernetes.io/zone"


def nodes(count):
    return (node(f"node-{i}", cpu=32, memory="128Gi", labels={ZONE: f"zone-{i % 5}"}) for i in range(count))


def plain_pod(i, **spec):
    """Applications of ten pods, in 137 sizes."""
    app, shape = f"app-{i // 10}", i // 10 % 137
    return pod(
        f"pod-{i}", f"{100 + 5 * shape}m", f"{128 + 8 * shape}Mi", labels={"applicationId": app}, **spec
    )


def mixed_pod(i):
    """A third of the applications spread over zones, and a third keep their pods on different nodes."""
    own = {"labelSelector": {"matchLabels": {"applicationId": f"app-{i // 10}"}}}
    spread = {**own, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    apart = {
        "requiredDuringSchedulingIgnoredDuringExecution": [{**own, "topologyKey": "kubernetes.io/hostname"}]
    }
    rules = [{}, {"topologySpreadConstraints": [spread]}, {"affinity": {"podAntiAffinity": apart}}]
    return plain_pod(i, **rules[i // 10 % 3])


async def throughput(folder, node_count, pod_count, make_pod=plain_pod, kind="pods", rounds=1):
    await seed(folder / "seed", nodes(node_count), map(make_pod, range(pod_count)))
    work, ratios = f"Bind {pod_count:,} {kind} on {node_count:,} nodes", []
    for number in range(rounds):
        rates = []
        for name, scheduler in SCHEDULERS.items():
            with copy_of(folder / "seed", folder / f"{name}-{number}") as plane:
                rates.append(await bind_all(plane, scheduler(plane), pod_count, f"{work}: {name}"))
        ratios.append(rates[1] / rates[0])
    ratio, each = statistics.median(ratios), ", ".join(f"{ratio:.1f}" for ratio in ratios)
    measured = f"{ratio:.2f}x" + (f" ({each})" if rounds > 1 else "")
    report(f"{work}: Fairfill against kube-scheduler", measured, "2x", ratio >= 2)


async def bind_all(plane, scheduler, pod_count, work):
    async with session_for(plane) as session, bindings(session) as more:
        launched = time.perf_counter()
        with scheduler as process:
            watched = (process, plane.apiserver, plane.etcd)
            first, before = (await more(1))[0], cpu_seconds(*watched)
            last, after = (await more(pod_count - 1))[-1], cpu_seconds(*watched)
            events, written = await events_written(session, pod_count)
            peak = peak_mebibytes(process)
    cpu = " + ".join(f"{end - start:.1f}" for start, end in zip(before, after, strict=True))
    report(f"{work}, first to last", f"{pod_count / (last - first):,.0f} pods/s")
    report("  from launch: last binding; last event", f"{last - launched:.1f} s; {written - launched:.1f} s")
    report("  events written; peak memory", f"{events:,}; {peak:,.0f} MiB")
    report("  CPU while binding: scheduler + API server + etcd", f"{cpu} s")
    return pod_count / (last - first)


async def latency(folder, warm_up=20, count=600):
    """Each scheduler has a cluster of its own, and they take turns, so that the machine's moods hit both."""
    await seed(folder / "seed", nodes(500), ())
    waits = {name: [] for name in SCHEDULERS}
    async with AsyncExitStack() as stack:
        clusters = {}
        for name, scheduler in SCHEDULERS.items():
            plane = stack.enter_context(copy_of(folder / "seed", folder / name))
            stack.enter_context(scheduler(plane))
            session = await stack.enter_async_context(session_for(plane))
            clusters[name] = session, await stack.enter_async_context(bindings(session))
        for i in range(warm_up + count):
            for name, (session, more) in clusters.items():
                began = time.perf_counter()
                async with session.post(PODS, json=plain_pod(10 * i)):
                    waits[name].append(1000 * ((await more(1))[0] - began))
                await asyncio.sleep(0.015)
    theirs, ours = (statistics.quantiles(each[warm_up:], n=100) for each in waits.values())
    for percentile in (50, 99):
        work, limit, measured = "One pod, created to bound", theirs[percentile - 1], ours[percentile - 1]
        report(f"{work}, p{percentile}: kube-scheduler", f"{limit:.2f} ms")
        report(f"{work}, p{percentile}: Fairfill", f"{measured:.2f} ms", "no slower", measured <= limit)


async def memory(folder, node_count=5000, running=145_000, waiting=5000):
    """Most of the pods already run, as after a restart in a full cluster."""
    with ControlPlane(folder) as plane:
        await create_all(plane, NODES, nodes(node_count))
        await create_all(
            plane, PODS, (plain_pod(i, nodeName=f"node-{i % node_count}") for i in range(running))
        )
        await create_all(plane, PODS, map(plain_pod, range(running, running + waiting)))
        scheduler, restarted = fairfill(plane), fairfill(plane)
        async with session_for(plane) as session, bindings(session) as more:
            launched = time.perf_counter()
            with scheduler as process:
                times = await more(waiting)
                await events_written(session, waiting)
                peak = peak_mebibytes(process)
            await create_all(plane, PODS, [plain_pod(running + waiting)])
            relaunched = time.perf_counter()
            with restarted as process:
                restart = (await more(1))[0] - relaunched
                peak = max(peak, peak_mebibytes(process))
    work = f"{node_count:,} nodes and {running + waiting:,} pods"
    report(f"{work}: launch to first binding", f"{times[0] - launched:.1f} s")
    report(f"{work}: the same after kill -9", f"{restart:.1f} s")
    report(f"{work}: binding the last {waiting:,}", f"{waiting / (times[-1] - times[0]):,.0f} pods/s")
    report(f"{work}: peak memory", f"{peak:,.0f} MiB", "1 GiB", peak < 1024)


ROWS = {
    # It is over in three seconds, so one run varies too much.
    "small": lambda folder: throughput(folder, 500, 5000, rounds=5),
    "large": lambda folder: throughput(folder, 2000, 10_000),
    "latency": latency,
    "mix": lambda folder: throughput(folder, 500, 5000, mixed_pod, "mixed pods"),
    "memory": memory,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - ROWS.keys():
        sys.exit(f"no row named {', '.join(sorted(unknown))}; choose from {', '.join(ROWS)}")
    for row in sys.argv[1:] or ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            uvloop.run(ROWS[row](Path(scratch)))
