"""Programs from conda-forge, fetched once into the git-ignored `.tools` folder."""

import asyncio
import fcntl
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


def tool(program, *packages):
    """The path of `program`, which the conda `packages` provide: `tool("helm", "kubernetes-helm")`."""
    prefix = TOOLS / re.sub(r"[^\w.-]+", "-", "-".join(packages))
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / f"{prefix.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            with ThreadPoolExecutor() as apart:  # The caller may have an event loop of its own.
                apart.submit(asyncio.run, _install(packages, prefix)).result()
            (prefix / "complete").touch()
    return prefix / "bin" / program


async def _install(packages, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
