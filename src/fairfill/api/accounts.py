"""What each user and group holds now, queue by queue, beside its limits."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from fairfill.api.pacing import paced
from fairfill.client.wire.cluster import GroupUsage, UsageTree, UserUsage
from fairfill.core.views import Views
from fairfill.model.access import Caller
from fairfill.model.queues import ROOT, WILDCARD, Limit
from fairfill.model.records import AppState
from fairfill.model.resources import total
from fairfill.model.views import AppView

Holdings = Mapping[str, Sequence[AppView]]  # By leaf.


async def holders(views: Views, caller: Caller, by_group: bool) -> Mapping[str, Holdings]:
    """Of the applications that the caller may see."""
    found: dict[str, dict[str, list[AppView]]] = defaultdict(lambda: defaultdict(list))
    async for record in paced(views.records()):
        name = views.charged_group(record.spec.id) if by_group else record.spec.user
        view = views.app(record.spec.id)
        if name is not None and view is not None and view.record is record and caller.sees(record.spec.user):
            found[name][record.queue].append(view)
    return found


def user_usage(views: Views, name: str, holdings: Holdings) -> UserUsage:
    groups = {app_id: group for app_id in _ids(holdings) if (group := views.charged_group(app_id))}
    return UserUsage(name, _tree(views, holdings, attrgetter("users"), (name, WILDCARD)), groups)


def group_usage(views: Views, name: str, holdings: Holdings) -> GroupUsage:
    return GroupUsage(name, _tree(views, holdings, attrgetter("groups"), (name,)), _ids(holdings))


def _ids(holdings: Holdings) -> list[str]:
    return [view.record.spec.id for apps in holdings.values() for view in apps]


def _tree(
    views: Views, holdings: Holdings, named: Callable[[Limit], Sequence[str]], names: Sequence[str]
) -> UsageTree:
    trees: dict[str, UsageTree] = {}
    for path, apps in holdings.items():
        held = total(
            total(interval.task.resources for interval in view.running)
            if view.record.spec.gang
            else view.used
            for view in apps
        )
        running = [
            view.record.spec.id for view in apps if view.running or view.record.state is AppState.RUNNING
        ]
        new_child = None
        while path:
            if is_new := path not in trees:
                tree = trees[path] = UsageTree(path, held)
                if limits := views.limits(path):
                    limit = next((each for name in names for each in limits if name in named(each)), Limit())
                    tree.max_resources, tree.max_applications = limit.max, limit.max_apps
            else:
                tree = trees[path]
                tree.resource_usage = total((tree.resource_usage, held))
            tree.running_applications += running
            if new_child:
                tree.children.append(new_child)
            new_child, path = tree if is_new else None, path.rpartition(".")[0]
    return trees[ROOT]
