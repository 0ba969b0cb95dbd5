"""The queue tree: names, resources, templates and inheritance."""

from collections.abc import Mapping

from msgspec import Struct, field

from fairfill.config.access import read_acl
from fairfill.config.document import Queue, Resources, Template
from fairfill.config.limits import Allowances, read_limits
from fairfill.config.problems import Place, quoted
from fairfill.config.properties import SORT_POLICY, inherited, policy_of, read_properties
from fairfill.config.quantities import Amounts, above, read_amounts, require_fit, tightest
from fairfill.model.queues import MAX_QUEUE_DEPTH, QUEUE_NAME, QueueConfig, QueueSettings
from fairfill.model.resources import format_amount

NAME_RULE = "use 1 to 64 letters, digits and _ : # / @ -"
_LEAF_PROPERTIES = (SORT_POLICY, "preemption.delay", "preemption.priority", "preemption.minruntime")
_NO_TEMPLATE = Template()


class _Ancestry(Struct, frozen=True):
    """What the queues above hand down."""

    depth: int = 1
    max: Amounts = field(default_factory=Amounts)
    max_apps: int = 0
    properties: Mapping[str, str] = {}
    template: QueueSettings | None = None
    allowances: Allowances = field(default_factory=Allowances)


def read_tree(root: Queue, at: Place, limits_at: Place) -> QueueConfig:
    return _read_queue(root, _Ancestry(), at, limits_at)[0]


def _read_queue(queue: Queue, up: _Ancestry, at: Place, limits_at: Place) -> tuple[QueueConfig, Amounts]:
    """The queue, and what it counts for in the sum of its parent's guarantees."""
    guaranteed, maximum = _read_resources(queue.resources, at / "resources")
    require_fit(maximum, up.max, "the maximum of a queue above", "lower this maximum or raise that one")
    if up.max_apps and not 0 < queue.maxapplications <= up.max_apps:
        cause = f"is {queue.maxapplications or 'not set'}, but the parent allows {up.max_apps}"
        (at / "maxapplications").error(cause, f"set it to {up.max_apps} or less")
    own_properties = read_properties(queue.properties, at / "properties")
    properties = {**up.properties, **own_properties} if own_properties else up.properties
    at.count_settings(len(properties) + len(up.max))
    limits, allowances = read_limits(queue, maximum, up.allowances, limits_at)
    is_parent = queue.parent or bool(queue.queues)
    template = _read_template(queue, is_parent, at / "childtemplate") or up.template
    if is_parent and not queue.queues:
        _warn_of_stranded(own_properties, template, at / "properties")

    down = _Ancestry(
        up.depth + 1,
        tightest(up.max, maximum),
        queue.maxapplications,
        inherited(properties) if queue.queues else {},
        template,
        allowances,
    )
    children, promises = _read_children(queue, down, at / "queues")
    promised = _check_promises(promises, {"guarantee": guaranteed, "maximum": down.max}, queue)
    config = QueueConfig(
        queue.name.lower(),
        _settings(guaranteed, maximum, queue.maxapplications, properties),
        is_parent,
        children,
        read_acl(queue.submitacl, at / "submitacl"),
        read_acl(queue.adminacl, at / "adminacl"),
        limits,
        template if is_parent else None,
    )
    return config, guaranteed if any(guaranteed.values()) else promised


def _read_children(queue: Queue, down: _Ancestry, at: Place) -> tuple[tuple[QueueConfig, ...], list[Amounts]]:
    if queue.queues and down.depth > MAX_QUEUE_DEPTH:
        at.error(f"nests queues deeper than the limit of {MAX_QUEUE_DEPTH} levels")
        return (), []
    lines: dict[str, int] = {}
    results = []
    for index, child in enumerate(queue.queues):
        place = at / index
        name, name_at = child.name.lower(), place / "name"
        if not child.name:
            name_at.error("is missing", "give the queue a name; a name like null needs quotes")
        elif not QUEUE_NAME.fullmatch(child.name):
            fix = "nest a child under `queues:` in place of the dot" if "." in name else NAME_RULE
            name_at.error(f"{quoted(child.name)} is not a queue name", fix)
        elif name in lines:
            name_at.error(f"repeats the name on line {lines[name]}, ignoring case", "rename one of them")
        lines.setdefault(name, name_at.line)
        results.append(_read_queue(child, down, place, place / "limits"))
    return tuple(config for config, _ in results), [promise for _, promise in results]


def _check_promises(promises: list[Amounts], bounds: Mapping[str, Amounts], queue: Queue) -> Amounts:
    promised = Amounts()
    for promise in promises:
        for name, amount in promise.items():
            promised.take(name, promise, promised.get(name, 0) + amount)
    for kind, bound in bounds.items():
        for name in above(promised, bound):
            spelling, place = bound.written[name]
            # YuniKorn adds up only what is spelt alike, and we load whatever it loads.
            alike = sum(each[name] for each in promises if name in each and each.spelling(name) == spelling)
            (place.error if alike > bound[name] else place.warn)(
                f"is {format_amount(name, bound[name])}, but the children of {queue.name[:64]} are "
                f"guaranteed {format_amount(name, promised[name])} in total",
                f"raise this {kind} or lower their guarantees",
            )
    return promised


def _read_resources(
    block: Resources, at: Place, in_template: bool = False, unused: bool = False
) -> tuple[Amounts, Amounts]:
    guaranteed = read_amounts(block.guaranteed, at / "guaranteed", unused)
    maximum = read_amounts(block.max, at / "max", unused)
    require_fit(guaranteed, maximum, "the maximum", "lower the guarantee or raise the maximum", in_template)
    if maximum and not any(maximum.values()) and not unused:
        cause = "is all zeros and forbids those resources, whereas YuniKorn takes it for no maximum"
        (at / "max").warn(cause, "remove it if the queue should be unlimited")
    return guaranteed, maximum


def _read_template(queue: Queue, is_parent: bool, at: Place) -> QueueSettings | None:
    block = queue.childtemplate
    if block == _NO_TEMPLATE:
        return None
    guaranteed, maximum = _read_resources(block.resources, at / "resources", True, not is_parent)
    if not is_parent:
        at.warn("is ignored, because the queue is a leaf", "add `parent: true`")
    properties = read_properties(block.properties, at / "properties")
    return _settings(guaranteed, maximum, block.maxapplications, properties)


def _warn_of_stranded(properties: Mapping[str, str], template: QueueSettings | None, at: Place) -> None:
    for key in _LEAF_PROPERTIES:
        if key in properties and (template is None or key not in template.properties):
            cause = "has no effect, because queues that rules create do not inherit properties"
            (at / key).warn(cause, "move it to childtemplate.properties")


def _settings(guaranteed: Amounts, maximum: Amounts, max_apps: int, own: Mapping[str, str]) -> QueueSettings:
    promise = dict(guaranteed) if any(guaranteed.values()) else {}
    return QueueSettings(promise, dict(maximum), max_apps, own, policy_of(own))
