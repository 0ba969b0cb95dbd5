"""The only reasons for which a test may skip."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the third-party data in ../shared")


def needs_programs(*names):
    missing = [name for name in names if shutil.which(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}; see .ci/packages")
