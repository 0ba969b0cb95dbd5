"""What `fairfill agent` is told on its command line."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from fairfill.colocation.policy import Pace


class Options(Struct, frozen=True, kw_only=True):
    node: str
    state: Path
    config_file: Path | None
    config_map: str  # NAME or NAMESPACE/NAME.
    features: frozenset[str]
    lent_names: Mapping[str, str]  # By VCORE and MEMORY.
    lent_percent: int
    system_usage: bool
    cgroup_root: str | None
    pace: Pace
    address: str
    port: int
    scheduler: str | None
    scheduler_ca: Path | None
    token_file: Path
