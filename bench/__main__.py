"""Runs each benchmark in a process of its own, one after another: `python -m bench [NAME...]`."""

import pkgutil
import subprocess
import sys
from pathlib import Path

known = [
    module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"
]
chosen = sys.argv[1:] or known
if unknown := sorted(set(chosen) - set(known)):
    sys.exit(f"no benchmark named {', '.join(unknown)}; choose from {', '.join(known)}")

failed = []
for name in chosen:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
