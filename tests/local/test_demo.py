import re
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_the_demo_runs_jobs_from_two_queues_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    done = subprocess.run([sys.executable, DEMO], capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    assert "http://127.0.0.1:" in done.stdout
    assert set(re.findall(r"root\.(\w+) +Completed", done.stdout)) == {"research", "analytics"}
    assert "pi is about 3." in done.stdout
    assert list(tmp_path.iterdir()) == []
