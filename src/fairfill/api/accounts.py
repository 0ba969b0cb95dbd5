"""What each user and group holds now, queue by queue, beside its limits."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from fairfill.api.queues import walk
from fairfill.client.wire.cluster import GroupUsage, UsageTree, UserUsage
from fairfill.model.access import Caller
from fairfill.model.queues import ROOT, WILDCARD, Limit
from fairfill.model.records import AppState
from fairfill.model.resources import total
from fairfill.model.search import lineage
from fairfill.model.views import AppView
from fairfill.runtime.engine import Engine


class Accounts:
    """Counts only the applications that the caller may see."""

    def __init__(self, engine: Engine, caller: Caller) -> None:
        views = engine.scheduler.views
        self._limits = {queue.path: queue.limits for queue in walk(engine) if queue.limits}
        self._group_of: dict[str, str] = {}
        self.users: dict[str, list[AppView]] = {}
        self.groups: dict[str, list[AppView]] = {}
        for view in views.apps():
            spec = view.record.spec
            if caller.sees(spec.user):
                self.users.setdefault(spec.user, []).append(view)
                if group := views.charged_group(spec.id):
                    self._group_of[spec.id] = group
                    self.groups.setdefault(group, []).append(view)

    def user(self, name: str) -> UserUsage:
        apps = self.users[name]
        ids = [view.record.spec.id for view in apps]
        groups = {app_id: self._group_of[app_id] for app_id in ids if app_id in self._group_of}
        return UserUsage(name, self._tree(apps, attrgetter("users"), (name, WILDCARD)), groups)

    def group(self, name: str) -> GroupUsage:
        apps = self.groups[name]
        ids = [view.record.spec.id for view in apps]
        return GroupUsage(name, self._tree(apps, attrgetter("groups"), (name,)), ids)

    def _tree(
        self, apps: Sequence[AppView], named: Callable[[Limit], Sequence[str]], names: Sequence[str]
    ) -> UsageTree:
        trees: dict[str, UsageTree] = {}
        for view in apps:
            held = total(interval.task.resources for interval in view.running)
            for path in lineage(view.record.queue):
                if path not in trees:
                    limits = self._limits.get(path, ())
                    limit = next((each for name in names for each in limits if name in named(each)), Limit())
                    trees[path] = UsageTree(path, max_resources=limit.max, max_applications=limit.max_apps)
                    if path != ROOT:
                        trees[path.rpartition(".")[0]].children.append(trees[path])
                trees[path].resource_usage = total((trees[path].resource_usage, held))
                if view.running or view.record.state is AppState.RUNNING:
                    trees[path].running_applications.append(view.record.spec.id)
        return trees[ROOT]
