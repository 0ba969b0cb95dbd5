"""Checks every partition of a document, normalises it, and builds the one that schedules."""

from fairfill.config.document import NodeSortPolicy, Partition, Queue, QueueFile, Resources
from fairfill.config.problems import Place, quoted
from fairfill.config.quantities import resource_names
from fairfill.config.rules import read_rules
from fairfill.config.tree import read_tree
from fairfill.model.queues import ROOT, PartitionConfig, QueueConfig
from fairfill.model.resources import MEMORY, VCORE

DEFAULT = "default"


def read_partitions(document: QueueFile, at: Place) -> PartitionConfig:
    built: dict[str, PartitionConfig] = {}
    for index, block in enumerate(document.partitions):
        place = at / "partitions" / index
        name = block.name.lower() or DEFAULT
        if name in built:
            (place / "name").error(f"repeats the partition {quoted(name)}", "merge the two, or rename one")
        elif name == DEFAULT:
            block.name = DEFAULT
        else:
            (place / "name").warn(f"the partition {quoted(name)} is checked, but only {DEFAULT} schedules")
        built[name] = _read_partition(block, place)
    if DEFAULT not in built:
        cause = f"has no partition named {DEFAULT}, so every application is rejected"
        (at / "partitions").warn(cause, f"name one {DEFAULT}")
    return built.get(DEFAULT) or PartitionConfig(QueueConfig(ROOT, is_parent=True))


def _read_partition(block: Partition, at: Place) -> PartitionConfig:
    root, root_at = _root(block, at)
    limits_at = root_at / "limits"
    if block.limits and not root.limits:
        root.limits, limits_at = block.limits, at / "limits"
    elif block.limits and block.limits != root.limits:
        (at / "limits").error(f"differ from root's limits on line {limits_at.line}", "keep only one list")
    if block.usergroupresolver.type:
        cause = "has no effect: groups come from the pod's user.info annotation, or from the local account"
        (at / "usergroupresolver" / "type").warn(cause, "remove it")

    tree = read_tree(root, root_at, limits_at)
    if block.queues is not None and not at.findings.errors and not _admits_anyone(tree):
        root_at.warn("no queue has an ACL that admits anyone", "add `submitacl: '*'` to root")
    block.queues = [root]
    return PartitionConfig(
        tree,
        read_rules(block.placementrules, root, at / "placementrules"),
        _is_bin_packing(block.nodesortpolicy, at / "nodesortpolicy" / "type"),
        _weights(block.nodesortpolicy, at / "nodesortpolicy" / "resourceweights"),
        preemption=block.preemption.enabled is not False,
        quota_preemption=bool(block.preemption.quotapreemptionenabled),
    )


def _root(block: Partition, at: Place) -> tuple[Queue, Place]:
    if block.queues is None:
        (at / "queues").error("is missing", "add `queues:` with at least `- name: root`")
    queues = block.queues or []
    roots = [index for index, queue in enumerate(queues) if queue.name.lower() == ROOT]
    if not roots or len(queues) > 1:
        for index in roots:
            cause = "has siblings, so it becomes root.root under a new root"
            (at / "queues" / index).warn(cause, "indent the others under its `queues:`")
        # The partition's place holds `queues` and `limits` just as a root's would.
        return Queue(ROOT, parent=True, queues=queues), at
    root, root_at = queues[0], at / "queues" / 0
    root.name, root.parent = ROOT, True
    if root.resources != Resources():
        (root_at / "resources").error("cannot be set on root, which has all nodes", "move them to a child")
        root.resources = Resources()
    return root, root_at


def _admits_anyone(queue: QueueConfig) -> bool:
    admits = any(acl.everyone or acl.users or acl.groups for acl in (queue.submit_acl, queue.admin_acl))
    return admits or any(map(_admits_anyone, queue.children))


def _is_bin_packing(policy: NodeSortPolicy, at: Place) -> bool:
    if policy.type.lower() not in ("", "fair", "binpacking"):
        at.error(f"{quoted(policy.type)} is not a node sort policy", "write fair or binpacking")
    policy.type = policy.type.lower()
    return policy.type == "binpacking"


def _weights(policy: NodeSortPolicy, at: Place) -> dict[str, float]:
    weights = policy.resourceweights
    return {name: weights[key] for key, name in resource_names(weights, at)} or {VCORE: 1.0, MEMORY: 1.0}
