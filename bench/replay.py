"""The KTH log through `fairfill replay`, under each policy; and `fairfill check` of a large file."""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench._report import report

LOG = Path(__file__).resolve().parents[2] / "shared/traces/KTH-SP2-1996.swf"
# EASY backfilling on this log, with the users' own time limits.
EASY = {"meanWaitSeconds": 6886, "meanBoundedSlowdown": 90.3, "maxWaitSeconds": 262_194}
LABELS = {
    "meanWaitSeconds": "mean wait (s)",
    "meanBoundedSlowdown": "mean bounded slowdown",
    "maxWaitSeconds": "longest wait (s)",
}


def timed(*arguments: str | Path) -> tuple[bytes, float]:
    command = [Path(sys.executable).with_name("fairfill"), *arguments]
    began = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return output, time.perf_counter() - began


def replay(log: Path, policy: str) -> tuple[dict[str, Any], float]:
    output, seconds = timed("replay", log, "--json", "--policy", policy)
    return json.loads(output), seconds


def whole_log() -> None:
    limits = {
        "fifo": {key: 1.1 * value for key, value in EASY.items()},
        "shortest": {"meanBoundedSlowdown": 45, "maxWaitSeconds": 393_000},
    }
    for policy, targets in limits.items():
        figures, seconds = replay(LOG, policy)
        for key, label in LABELS.items():
            row = f"KTH, {policy}: {label}; EASY {EASY[key]:,}", f"{figures[key]:,.1f}"
            if key in targets:
                report(*row, f"{targets[key]:,.0f}", figures[key] <= targets[key])
            else:
                report(*row)
        report(
            f"KTH, {policy}: time to replay {figures['jobs']:,} jobs", f"{seconds:.2f} s", "5 s", seconds <= 5
        )


def halves() -> None:
    lines = LOG.read_text().splitlines(keepends=True)
    header = [line for line in lines if line.startswith(";")]
    jobs = [line for line in lines if not line.startswith(";")]
    with TemporaryDirectory() as folder:
        for name, half in (("first", jobs[: len(jobs) // 2]), ("second", jobs[len(jobs) // 2 :])):
            log = Path(folder, "half.swf")
            log.write_text("".join(header + half))
            fifo, shortest = (
                replay(log, policy)[0]["meanBoundedSlowdown"] for policy in ("fifo", "shortest")
            )
            work = f"KTH, {name} half alone: slowdown of shortest"
            report(work, f"{shortest:.1f}", f"below fifo's {fifo:.1f}", shortest < fifo)


def large_queue_file() -> None:
    def leaf(number: int) -> dict[str, Any]:
        resources = {"guaranteed": {"vcore": number % 7 + 1}, "max": {"vcore": 64, "memory": "256Gi"}}
        limits = [{"users": [f"user{number}"], "maxresources": {"vcore": 8}}]
        return {"name": f"q{number}", "submitacl": f" team{number}", "resources": resources, "limits": limits}

    parents = [{"name": f"p{n}", "queues": [leaf(n * 99 + each) for each in range(99)]} for n in range(100)]
    with TemporaryDirectory() as folder:
        file = Path(folder, "queues.json")
        file.write_text(json.dumps({"partitions": [{"queues": parents}]}, indent=1))
        report("Check 10,000 queues, with quotas, ACLs and limits", f"{timed('check', file)[1]:.2f} s")


if __name__ == "__main__":
    large_queue_file()
    if LOG.exists():
        whole_log()
        halves()
    else:
        report("KTH log", f"not measured: {LOG} is missing")
