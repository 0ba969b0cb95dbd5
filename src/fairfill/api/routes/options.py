"""A route needs a caller and complete books, unless its `opt` says otherwise."""

from litestar.di import NamedDependency

from fairfill.api.backend import Backend
from fairfill.model.access import Caller

PUBLIC = {"public": True}  # It shows nothing, so it needs no token.
EARLY = {"early": True}  # It answers on a standby too, and during start-up.
OPERATORS = {"operators": True}  # Only for callers who see everything.
WRITES = {"writes": True}  # It needs a token even where reading does not.
OWN_LIMITS = {"own_limits": True}  # It may take long, so its caller's other requests do not wait for it.

IN_PARTITION = "/ws/v1/partition/{partition:str}"

TheBackend = NamedDependency[Backend]
TheCaller = NamedDependency[Caller]
