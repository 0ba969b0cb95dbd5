"""Notices another scheduler binding our pods. Two schedulers with separate books would overfill nodes."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from functools import partial

from fairfill.kube.books import Books
from fairfill.kube.pods import PodFacts

log = logging.getLogger(__name__)

# One or two may be an administrator's, by hand.
BINDINGS_THAT_PROVE_IT = 3
MEMORY_SECONDS = 300


class Rivals:
    """Only a binding counts as evidence, because ordinary users cannot make one."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._bindings: defaultdict[str, deque[float]] = defaultdict(
            partial(deque, maxlen=BINDINGS_THAT_PROVE_IT)
        )

    def bound_by_another(self, pod: PodFacts) -> None:
        scheduler_name = pod.scheduler
        times = self._bindings[scheduler_name]
        times.append(time.monotonic())
        if scheduler_name in self._books.withheld:
            return
        log.warning("%s names the scheduler %s, but something else bound it", pod.task.name, scheduler_name)
        if len(times) == BINDINGS_THAT_PROVE_IT and times[-1] - times[0] < MEMORY_SECONDS:
            why = (
                f"another scheduler is binding pods with the scheduler name {scheduler_name}, and Fairfill"
                " refuses to share it; stop that scheduler, choose another --scheduler-name, or use --shadow"
            )
            log.error("Binding no more of these pods: %s", why)
            self._books.withheld[scheduler_name] = why
            self._books.update_all(self._books.entries)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(5)
            for name in list(self._books.withheld):
                if time.monotonic() - self._bindings[name][-1] > MEMORY_SECONDS:
                    log.info("Binding pods with the scheduler name %s again: the other has gone quiet", name)
                    del self._books.withheld[name]
                    self._books.update_all(self._books.entries)
