"""The order of applications within a queue: first come, fair, or shortest."""

from math import inf

from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.history import History
from fairfill.core.ranking import Entry
from fairfill.core.timers import cancel
from fairfill.core.work import App
from fairfill.model.durations import HOUR

# Under `shortest`, an application that has waited this long goes ahead of all that have not.
AGEING = 48 * HOUR
# Past use is read afresh this many times in a half-life, so it is never more than 1% out.
_REFRESHES_PER_HALF_LIFE = 100


class Ordering:
    def __init__(self, books: Books, history: History) -> None:
        self._books = books
        self._history = history
        self._unestimated: dict[App, None] = {}
        self._past_read_at = 0

    def key(self, app: App) -> Entry:
        policy, record = app.queue.policy, app.record
        standing: object
        if policy.sort == "fifo":
            standing = record.submitted
        elif policy.sort == "fair":
            guaranteed = app.queue.settings.guaranteed
            booked = self._books.lanes.unpack(app.booked)
            standing = sorted(
                (size / (guaranteed.get(name) or 1) for name, size in booked.items()), reverse=True
            )
        elif (standing := app.expected_work) is None:
            standing = inf
            self._unestimated[app] = None
        if policy.sort_by_priority:
            return (-app.priority, standing, record.submitted, record.run)
        return (standing, -app.priority, record.submitted, record.run)

    def refresh(self, backlog: Backlog) -> None:
        """Update the keys that depend on the time or on history."""
        while self._unestimated:
            app = self._unestimated.popitem()[0]
            if app.batches:
                self._estimate(app, backlog)
        half_life = self._history.shortest_half_life
        if half_life and self._books.now - self._past_read_at >= half_life // _REFRESHES_PER_HALF_LIFE:
            self._past_read_at = self._books.now
            self._read_past(backlog)

    def welcome(self, app: App) -> None:
        """Its queues and its account may be new, and so not know their past."""
        if self._history.shortest_half_life:
            for queue in app.queue.lineage:
                if queue.entry is None:
                    queue.past_share = self._history.past_share(queue)
            if app.queue.policy.half_life and not app.accounts[0].lines:
                app.accounts[0].past_share = self._history.past_share(app.queue, app.record.spec.user)

    def reset(self) -> None:
        """The policies or the history have been replaced."""
        self._past_read_at = 0
        for queue in self._books.tree.by_path.values():
            queue.past_share = 0.0

    def _estimate(self, app: App, backlog: Backlog) -> None:
        def age() -> None:
            app.expected_work = -inf
            backlog.moved_apps[app] = None

        app.expected_work = self._history.expected_work(app)
        backlog.moved_apps[app] = None
        cancel(app.ageing)
        since = min(batch.tasks[0][-1].waiting_since for batch in app.batches.values())
        app.ageing = self._books.timers.call_at(since + AGEING, age)

    def _read_past(self, backlog: Backlog) -> None:
        for queue in self._books.tree.by_path.values():
            if queue.parent is not None and queue.parent.policy.half_life:
                queue.past_share = self._history.past_share(queue)
                backlog.moved_queues[queue] = None
            if queue.lines and queue.policy.half_life:
                for (kind, name), account in queue.accounts.items():
                    if kind == "user":
                        account.past_share = self._history.past_share(queue, name)
                for line in queue.lines:
                    backlog.rank_line(line)
