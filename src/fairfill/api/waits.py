"""Why every waiting task waits, worked out once for all the readers that ask."""

from collections.abc import Sequence

from msgspec import Struct

from fairfill.api.pacing import Throttled, paced
from fairfill.model.durations import SECOND
from fairfill.model.views import Wait
from fairfill.runtime.engine import Engine

RENEW_AFTER = 30 * SECOND


class Diagnosis(Struct, frozen=True):
    waits: Sequence[Wait]
    at: int  # Renewed every half minute while it stays true.
    count: int = 1  # How many diagnoses in a row have said the same.


class Waits:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._latest: dict[str, Diagnosis] = {}
        self.by_application = Throttled(self._diagnose, share=0.05).get

    async def _diagnose(self) -> dict[str, Diagnosis]:
        now = self._engine.now()
        found: dict[str, list[Wait]] = {}
        async for wait in paced(self._engine.scheduler.waits(now)):
            found.setdefault(wait.app_id, []).append(wait)
        earlier, self._latest = self._latest, {}
        async for app_id, waits in paced(found.items()):
            known = earlier.get(app_id)
            if known is None or known.waits != waits:
                known = Diagnosis(waits, now)
            elif now - known.at > RENEW_AFTER:
                known = Diagnosis(waits, now, known.count + 1)
            self._latest[app_id] = known
        return self._latest
