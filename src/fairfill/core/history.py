"""What the opt-in policies remember: past use, which fades, and each user's recent run times."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fairfill.core.books import Books
from fairfill.core.queues import Queue
from fairfill.core.work import App
from fairfill.model.durations import DAY, HOUR
from fairfill.model.events import PastRun
from fairfill.model.queues import QueueConfig, QueuePolicy
from fairfill.model.resources import Resources

_RUNS_REMEMBERED = 2
_RUN_TIME_MEMORY = 30 * DAY
_UNKNOWN_RUN_TIME = HOUR
# Use that is this many half-lives old counts for less than 0.1%.
_HALF_LIVES_RECALLED = 10


@dataclass(slots=True)
class _FadingUse:
    """An exponential moving average of use, kept as the level now, less the changes that it still lags."""

    half_life: int
    at: int
    level: dict[str, int] = field(default_factory=dict)
    lag: dict[str, float] = field(default_factory=dict)

    def change(self, resources: Resources, sign: int, at: int) -> None:
        self._advance(at)
        weight = self._fade(self.at - at)
        for name, amount in resources.items():
            self.level[name] = self.level.get(name, 0) + sign * amount
            self.lag[name] = self.lag.get(name, 0.0) + sign * amount * weight

    def average(self, now: int) -> Resources:
        self._advance(now)
        return {name: max(0, int(level - self.lag[name])) for name, level in self.level.items()}

    def has_faded(self, now: int) -> bool:
        return not any(self.level.values()) and now - self.at > self.half_life * _HALF_LIVES_RECALLED

    def _advance(self, now: int) -> None:
        if now > self.at:
            fade = self._fade(now - self.at)
            self.lag = {name: lag * fade for name, lag in self.lag.items()}
            self.at = now

    def _fade(self, duration: int) -> float:
        return float(0.5 ** (duration / self.half_life))


class History:
    def __init__(self, books: Books) -> None:
        self.span = 0  # How far back the policies in force look; zero when none does.
        self.shortest_half_life = 0
        self._books = books
        self._uses: dict[tuple[str, str | None], _FadingUse] = {}  # By queue path, and by user within a leaf.
        self._run_times: dict[str, tuple[int, tuple[int, ...]]] = {}  # With when the last of them ended.
        self._sweep_at_size = 1024

    def configure(self, root: QueueConfig) -> None:
        policies = list(_policies(root))
        half_lives = [policy.half_life for policy in policies if policy.half_life]
        self.shortest_half_life = min(half_lives, default=0)
        predicts = any(policy.sort == "shortest" for policy in policies)
        self.span = max(max(half_lives, default=0) * _HALF_LIVES_RECALLED, predicts * _RUN_TIME_MEMORY)

    def recall(self, runs: Iterable[PastRun]) -> None:
        self._uses.clear()
        self._run_times.clear()
        for run in runs:
            self.change_use(run.queue, run.user, run.resources, +1, run.start)
            self.change_use(run.queue, run.user, run.resources, -1, run.end)
            self.note_run(run.user, run.end - run.start, run.end)
        for app in self._books.apps.values():
            for task in app.booked_tasks():
                if (interval := task.interval) is not None:
                    self.change_use(
                        app.queue.path, app.record.spec.user, task.spec.resources, +1, interval.start
                    )

    def change_use(self, path: str, user: str, resources: Resources, sign: int, at: int) -> None:
        if not self.shortest_half_life:
            return
        tree = self._books.tree
        key: tuple[str, str | None] = (path, user)
        # A queue's half-life applies to those who share it: its users, or its children.
        while path:
            queue = tree.nearest(path)
            is_gone_leaf = queue.path != path and key[1] is not None
            half_life = (tree.template_for(queue).policy if is_gone_leaf else queue.policy).half_life
            if half_life:
                use = self._uses.get(key)
                if use is None:
                    self._forget_the_old()
                    use = self._uses[key] = _FadingUse(half_life, at)
                use.change(resources, sign, at)
            key, path = (path, None), path.rpartition(".")[0]

    def note_run(self, user: str, duration: int, end: int) -> None:
        earlier = self._run_times.get(user, (end, ()))[1]
        self._run_times[user] = (end, (*earlier, duration)[-_RUNS_REMEMBERED:])
        self._forget_the_old()

    def _forget_the_old(self) -> None:
        """Users and dynamic queues come and go. A restart would not recall these either."""
        if len(self._uses) + len(self._run_times) > self._sweep_at_size:
            now = self._books.now
            self._uses = {key: use for key, use in self._uses.items() if not use.has_faded(now)}
            self._run_times = {
                user: runs for user, runs in self._run_times.items() if now - runs[0] < self.span
            }
            self._sweep_at_size = 2 * (len(self._uses) + len(self._run_times)) + 1024

    def past_share(self, queue: Queue, user: str | None = None) -> float:
        use = self._uses.get((queue.path, user))
        return 0.0 if use is None else queue.share_of(self._books.lanes.pack(use.average(self._books.now)))

    def expected_work(self, app: App) -> float:
        """Size times predicted run time, over all that it has waiting."""
        _, recent = self._run_times.get(app.record.spec.user, (0, ()))
        work = 0.0
        for batch in app.batches.values():
            limit = batch.tasks[0][-1].spec.time_limit
            guess = sum(recent) / len(recent) if recent else limit or _UNKNOWN_RUN_TIME
            size = self._books.tree.root.share_of(batch.line.shape.vector)
            work += batch.size * size * min(guess, limit or guess)
        return work


def _policies(config: QueueConfig) -> Iterable[QueuePolicy]:
    yield config.settings.policy
    if config.template is not None:
        yield config.template.policy
    for child in config.children:
        yield from _policies(child)
