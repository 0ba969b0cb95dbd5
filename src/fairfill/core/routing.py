"""Placement rules: which queue an application lands in."""

from fairfill.core.queues import QueueTree
from fairfill.model.queues import MAX_QUEUE_DEPTH, QUEUE_NAME, ROOT, PlacementRule
from fairfill.model.specs import AppSpec
from fairfill.model.views import Routing

RECOVERY_QUEUE = "root.@recovery@"
_DEFAULT_QUEUE = "root.default"
_IMPLICIT_RULES = (PlacementRule("provided"),)


class _NoMatch(Exception):
    """The next rule gets its turn."""


class _Rejection(Exception):
    """No other rule gets a turn."""


def groups_of(app: AppSpec) -> tuple[str, ...]:
    return app.groups or (app.user,)


def route(app: AppSpec, rules: tuple[PlacementRule, ...], tree: QueueTree) -> Routing:
    trail, refusal = [], ""
    for number, rule in enumerate(rules or _IMPLICIT_RULES, 1):
        label = f"rule {number} ({rule.name}{rule.value and ' ' + rule.value})"
        try:
            path = _follow(rule, app, tree)
            _check_usable(path, app, tree)
        except _NoMatch as reason:
            trail.append(f"{label}: {reason}")
            refusal = str(reason) if rule.name == "provided" and app.queue else refusal
        except _Rejection as reason:
            return Routing(None, [*trail, f"{label}: {reason}"])
        else:
            made = "" if path in tree.by_path else ", which it creates"
            return Routing(path, [*trail, f"{label}: {path}{made}"], _detour(app, path, refusal))
    if _DEFAULT_QUEUE not in tree.by_path:
        return Routing(None, trail)
    try:
        _check_usable(_DEFAULT_QUEUE, app, tree)
    except _NoMatch as reason:
        return Routing(None, [*trail, f"fallback: {reason}"])
    return Routing(
        _DEFAULT_QUEUE, [*trail, f"fallback: {_DEFAULT_QUEUE}"], _detour(app, _DEFAULT_QUEUE, refusal)
    )


def _detour(app: AppSpec, path: str, refusal: str) -> str:
    if not refusal or f".{path}".endswith(f".{app.queue.lower()}"):
        return ""
    return f"it was sent to {path} and not the queue that it asked for: {refusal}"


def _follow(rule: PlacementRule, app: AppSpec, tree: QueueTree) -> str:
    if rule.filter is not None and not rule.filter.admits(app.user, groups_of(app)):
        raise _NoMatch(f"its filter excludes user {app.user}")
    value = _value(rule, app).lower()
    is_full = rule.name != "user" and value.startswith(ROOT + ".")
    if is_full or (rule.name == "fixed" and value == ROOT):
        path = value
    else:
        parent = ROOT if rule.parent is None else _follow(rule.parent, app, tree)
        if parent in tree.by_path and tree.by_path[parent].is_leaf:
            raise _Rejection(f"its parent rule gives {parent}, which is a leaf")
        path = f"{parent}.{value if rule.name == 'fixed' else value.replace('.', '_dot_')}"
    names = path.split(".")
    if len(names) > MAX_QUEUE_DEPTH:
        raise _Rejection(f"queues nest at most {MAX_QUEUE_DEPTH} deep")
    for name in names:
        if not QUEUE_NAME.fullmatch(name):
            raise _Rejection(
                f"{name[:80]!r} is not a queue name: use up to 64 letters, digits and _ : # / @ -"
            )
    if path not in tree.by_path and not rule.create:
        raise _NoMatch(f"queue {path} does not exist, and the rule may not create it")
    return path


def _value(rule: PlacementRule, app: AppSpec) -> str:
    match rule.name:
        case "provided":
            value, lack = app.queue, "no queue was asked for"
        case "user":
            value, lack = app.user, "there is no user"
        case "tag":
            value, lack = app.tags.get(rule.value.lower(), ""), "the application has no such tag"
        case "fixed":
            value, lack = rule.value, "the rule has no value"
    if not value:
        raise _NoMatch(lack)
    return value


def _check_usable(path: str, app: AppSpec, tree: QueueTree) -> None:
    if f"{path}.".startswith(f"{RECOVERY_QUEUE}."):
        raise _NoMatch(f"{RECOVERY_QUEUE} is kept for work that is already running")
    queue = tree.nearest(path)
    if queue.draining:
        raise _NoMatch(f"queue {queue.path} is draining")
    if queue.path == path and not queue.is_leaf:
        raise _NoMatch(f"queue {path} is a parent; only leaves take applications")
    if queue.path != path and queue.is_leaf:
        raise _NoMatch(f"queue {path} cannot be created under the leaf {queue.path}")
    groups = groups_of(app)
    if not any(
        config.submit_acl.admits(app.user, groups) or config.admin_acl.admits(app.user, groups)
        for above in queue.lineage
        if (config := above.config) is not None
    ):
        raise _NoMatch(f"no submitacl or adminacl lets user {app.user} submit to {path}")
