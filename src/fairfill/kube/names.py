"""The labels and annotations that pods and namespaces carry, and which of them wins."""

from collections.abc import Mapping

YUNIKORN = "yunikorn.apache.org/"
APP_ID = YUNIKORN + "app-id"
QUEUE = YUNIKORN + "queue"
USER_INFO = YUNIKORN + "user.info"
ALLOW_PREEMPTION = YUNIKORN + "allow-preemption"
TASK_GROUPS = YUNIKORN + "task-groups"
TASK_GROUP_NAME = YUNIKORN + "task-group-name"
GANG_PARAMETERS = YUNIKORN + "schedulingPolicyParameters"
LEGACY_APP_ID = "applicationId"
LEGACY_QUEUE = "queue"
SPARK_APP_ID = "spark-app-selector"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
SPARK_ROLE = "spark-role"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

FAIRFILL = "fairfill.io/"
STAND_IN = FAIRFILL + "stand-in"  # A label.
STAND_IN_PREFIX = "stand-in-"
BOUND_BY = FAIRFILL + "bound-by"
BOUND_AT = FAIRFILL + "bound-at"
RECORDED = FAIRFILL + "recorded-version"  # On the lease: the ledger has all changes to pods up to this one.
PREEMPTING = "FairfillPreempting"  # A pod condition.
LENDING = FAIRFILL + "lending"  # A node label that exists only in our books.

NAMESPACE_QUOTA = YUNIKORN + "namespace.quota"
NAMESPACE_GUARANTEED = YUNIKORN + "namespace.guaranteed"
NAMESPACE_MAX_CPU = YUNIKORN + "namespace.max.cpu"
NAMESPACE_MAX_MEMORY = YUNIKORN + "namespace.max.memory"
NAMESPACE_MAX_APPS = YUNIKORN + "namespace.maxApps"
NAMESPACE_ENABLE = YUNIKORN + "namespace.enableYuniKorn"
PARENT_QUEUE = YUNIKORN + "parentqueue"

# A webhook sees no UID yet, so it writes this suffix for the scheduler to replace.
UNIQUE_SUFFIX = "-uniqueautogen"

Texts = Mapping[str, str]


def given_app_id(labels: Texts, annotations: Texts) -> str:
    return (
        labels.get(APP_ID)
        or annotations.get(APP_ID, "").strip()
        or labels.get(LEGACY_APP_ID)
        or labels.get(SPARK_APP_ID, "")
    )


def shared_app_id(namespace: str) -> str:
    """The application of the first pod in a namespace that names none."""
    return f"yunikorn-{namespace}-autogen"[:63]


def given_queue(labels: Texts, annotations: Texts) -> str:
    return labels.get(QUEUE) or annotations.get(QUEUE, "").strip() or labels.get(LEGACY_QUEUE, "")


def is_yunikorn_placeholder(labels: Texts, annotations: Texts) -> bool:
    marker = (
        annotations.get("internal.yunikorn.apache.org/placeholder")
        or annotations.get(YUNIKORN + "placeholder")
        or labels.get("placeholder")
    )
    # The old label is a common word, so it counts only on a member of a task group.
    return marker == "true" and TASK_GROUP_NAME in annotations
