"""Which application a pod belongs to. The first pod of one decides its user, queue and gang."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from fairfill.kube import names
from fairfill.kube.asking import NOBODY, Request, digest
from fairfill.kube.namespaces import NamespaceTerms
from fairfill.kube.pods import PodFacts
from fairfill.kube.task_groups import pod_group_gang, read_gang, read_parameters, written_groups
from fairfill.kube.view import ClusterView
from fairfill.model.specs import AppSpec, GangSpec

# The core keeps a record for each member that a gang declares, whether or not its pod exists.
MOST_DECLARED = 200_000  # In one namespace.


class Application(Struct, gc=False):
    spec: AppSpec
    declarer: PodFacts | None = None  # A pod with the task groups, after which stand-ins are modelled.
    declared: bool = True  # False when we saw its first pod, and that had no task groups.
    pods: int = 0  # That have not ended.
    service_accounts: set[str] = set()  # That its pods run as.
    retries: dict[str, int] = {}  # By the uid of a Job: until when it may replace a pod that failed.


class NotYet(Exception):
    """The pod's application cannot be described until another object exists."""

    def __init__(self, key: str, reason: str, message: str) -> None:
        self.key, self.reason, self.message = key, reason, message


class Applications:
    def __init__(
        self, view: ClusterView, unique_ids: bool, warn: Callable[[PodFacts, str, str], None]
    ) -> None:
        self.live: dict[str, Application] = {}
        self._view = view
        self._unique_ids = unique_ids
        self.warn = warn
        self._members: dict[str, int] = {}  # By namespace.
        self._restored: set[str] = set()  # Those whose pods we have not met yet.

    def restore(self, spec: AppSpec) -> None:
        self._add(Application(spec))
        self._restored.add(spec.id)

    def forget(self, app_id: str) -> None:
        if (app := self.live.pop(app_id, None)) and (members := _members_of(app.spec)):
            self._members[app.spec.namespace] -= members
            if not self._members[app.spec.namespace]:
                del self._members[app.spec.namespace]
        self._restored.discard(app_id)

    def id_for(self, pod: PodFacts, request: Request, owners_app: Application | None = None) -> str:
        """The id that it asks for, with a suffix for each reason why it cannot join whoever has that id."""
        wanted = self._wanted_id(pod, request)
        if owners_app and self._follows_owner(pod, request):
            wanted = owners_app.spec.id
        else:
            owners_app = None
        while True:
            app = self.live.get(wanted)
            for suffix, suits in self._divisions(pod, request, owners_app):
                # Once apart it stays with its own, even when the other application has finished.
                if (app and not suits(app)) or ((own := self.live.get(wanted + suffix)) and suits(own)):
                    wanted += suffix
                    break
            else:
                return wanted

    def is_superseded(self, app: Application, pod: PodFacts, request: Request) -> bool:
        """Whether its pods have all gone and this one asks for something else, as after a correction."""
        if app.pods or not pod.waits:
            return False
        if request.queue and request.queue.lower() != app.spec.queue.lower():
            return True
        if group := self._view.pod_groups.get(f"{pod.namespace}/{request.pod_group}"):
            return pod_group_gang(group) != app.spec.gang
        if not request.task_groups:  # A member need not repeat them.
            return app.spec.gang is not None and not pod.task.group
        before = app.declarer.request if app.declarer else None
        if before is None:
            return app.spec.gang is None
        return (request.task_groups, request.gang_parameters) != (before.task_groups, before.gang_parameters)

    def join(self, pod: PodFacts, request: Request, app_id: str) -> Application:
        """Raises NotYet, but never for a pod that already has a node."""
        app = self.live.get(app_id)
        if app is None:
            app = self._begin(app_id, pod, request)
        elif app_id in self._restored and app.spec.gang and request.task_groups:
            # The ledger keeps a gang's sizes, but not its placement rules.
            self.forget(app_id)
            app.spec = replace(app.spec, gang=self._gang(pod, request) or app.spec.gang)
            self._add(app)
        elif pod.waits and request.queue and request.queue.lower() != app.spec.queue.lower():
            self.warn(pod, "QueueIgnored", f"The first pod of application {app_id} has chosen its queue")
        if pod.misspelt:
            self.warn(pod, "KeyIgnored", pod.misspelt)
        app.service_accounts.add(request.service_account)
        if request.task_groups and not pod.ended and not self._exists(app.declarer):
            app.declarer = pod
        if pod.waits and (request.task_groups or pod.task.group):
            self._check_membership(pod, request, app)
        return app

    def _begin(self, app_id: str, pod: PodFacts, request: Request) -> Application:
        app = Application(self._describe(app_id, pod, request), declared=bool(request.task_groups))
        if pod.waits:
            if _members_of(app.spec) > max(0, MOST_DECLARED - self._members.get(pod.namespace, 0)):
                message = f"The gangs of a namespace may declare {MOST_DECLARED} members at once"
                raise NotYet(gangs_of(pod.namespace), "GangLimit", message)
            is_apart = app_id.startswith((f"{request.app_id}@", f"{request.app_id}-"))
            if is_apart and not self._names_none(pod, request):
                self.warn(pod, "ApplicationIdInUse", f"Somebody else has its id, so it is in {app_id}")
        self._add(app)
        return app

    def _add(self, app: Application) -> None:
        self.live[app.spec.id] = app
        if members := _members_of(app.spec):
            self._members[app.spec.namespace] = self._members.get(app.spec.namespace, 0) + members

    def _check_membership(self, pod: PodFacts, request: Request, app: Application) -> None:
        gang, group = app.spec.gang, pod.task.group
        if gang and group and not _has_group(app, group):
            self.warn(pod, "TaskGroupsError", f"The gang of {app.spec.id} has no members in group {group!r}")
        elif not gang and request.task_groups and not app.declared:
            message = f"Scheduling without a gang. The first pod of {app.spec.id} had no {names.TASK_GROUPS}"
            self.warn(pod, "TaskGroupsError", message)

    def _exists(self, pod: PodFacts | None) -> bool:
        return pod is not None and pod.task.id in self._view.pods

    def _wanted_id(self, pod: PodFacts, request: Request) -> str:
        given, shared = request.app_id, names.shared_app_id(pod.namespace)
        unique = given.endswith(names.UNIQUE_SUFFIX)
        if request.pod_group and (unique or given in ("", shared)):
            return f"{pod.namespace}-{request.pod_group}"
        if unique:
            return f"{given.removesuffix(names.UNIQUE_SUFFIX)}-{pod.task.id}"
        return given or (f"{pod.namespace[:26]}-{pod.task.id}" if self._unique_ids else shared)

    def _follows_owner(self, pod: PodFacts, request: Request) -> bool:
        """Anybody can write an owner reference, so it counts only on a pod that a program has made."""
        owner = self._view.pods.get(request.owner_pod)
        if not (owner and owner.request and owner.namespace == pod.namespace):
            return False
        is_named = not (self._names_none(pod, request) or request.app_id.endswith(names.UNIQUE_SUFFIX))
        by_program = request.user is None or bool(_service_account(request.user.name, pod.namespace))
        return is_named and by_program and owner.request.app_id == request.app_id

    def _divisions(
        self, pod: PodFacts, request: Request, owners_app: Application | None
    ) -> Iterator[tuple[str, Callable[[Application], bool]]]:
        """Joining an application means using its queue, its limits and its bill."""
        yield f"@{pod.namespace}", lambda app: app.spec.namespace == pod.namespace
        user, queue = (request.user or NOBODY).name, request.queue.lower()
        if self._names_none(pod, request):
            yield _suffix(user, queue), lambda app: (app.spec.user, app.spec.queue.lower()) == (user, queue)
        elif request.user and not owners_app:
            # Spark's driver and Flink's manager make the other pods, as their own service account.
            account = _service_account(user, pod.namespace)
            yield _suffix(user), lambda app: app.spec.user == user or account in app.service_accounts
        if request.pod_group and pod.waits:  # An application has one gang.
            yield f".{request.pod_group}", lambda app: _has_group(app, request.pod_group)

    def _names_none(self, pod: PodFacts, request: Request) -> bool:
        """YuniKorn's admission controller wrote the generated id on such pods."""
        return not request.pod_group and request.app_id in ("", names.shared_app_id(pod.namespace))

    def _describe(self, app_id: str, pod: PodFacts, request: Request) -> AppSpec:
        terms = self._view.namespaces.get(pod.namespace)
        if terms is None:
            if pod.waits:  # Watches are not in step with each other, and the namespace may carry a quota.
                raise NotYet(
                    pod.namespace, "NamespaceUnknown", f"Its namespace {pod.namespace} has not been seen yet"
                )
            terms = NamespaceTerms({"namespace": pod.namespace})
        user, groups = request.user or NOBODY
        return AppSpec(
            app_id,
            user,
            min(pod.task.created, pod.start or pod.task.created),
            groups,
            request.queue,
            pod.namespace,
            terms.tags,
            pod.task.labels,
            self._gang(pod, request),
            queue_max=terms.max,
            queue_guaranteed=terms.guaranteed,
            queue_max_apps=terms.max_apps,
        )

    def _gang(self, pod: PodFacts, request: Request) -> GangSpec | None:
        if request.pod_group:
            key = f"{pod.namespace}/{request.pod_group}"
            group = self._view.pod_groups.get(key)
            if group is None and pod.waits:
                raise NotYet(key, "PodGroupMissing", f"Its PodGroup {request.pod_group} does not exist")
            return pod_group_gang(group) if group else None
        if not request.task_groups:
            return None
        if ignored := read_parameters(request.gang_parameters).ignored:
            self.warn(pod, "TaskGroupsError", f"Ignoring part of {names.GANG_PARAMETERS}: {ignored}")
        try:
            if keys := {key: None for group in written_groups(request.task_groups) for key in group.ignored}:
                self.warn(pod, "TaskGroupsError", f"Ignoring keys in {names.TASK_GROUPS}: {', '.join(keys)}")
            return read_gang(
                self._view.constraints, pod.namespace, request.task_groups, request.gang_parameters
            )
        except ValueError as error:
            self.warn(pod, "TaskGroupsError", f"Scheduling without a gang. {names.TASK_GROUPS}: {error}")
            return None


def gangs_of(namespace: str) -> str:
    """What a pod waits for when its namespace has too many."""
    return f"gangs in {namespace}"


def _service_account(user: str, namespace: str) -> str | None:
    prefix = f"system:serviceaccount:{namespace}:"
    return user.removeprefix(prefix) if user.startswith(prefix) else None


def _members_of(app: AppSpec) -> int:
    return sum(group.min_members for group in app.gang.groups if group.resources) if app.gang else 0


def _has_group(app: Application, name: str) -> bool:
    return app.spec.gang is not None and any(group.name == name for group in app.spec.gang.groups)


@lru_cache(maxsize=1024)
def _suffix(*owner: str) -> str:
    return f"-{digest(owner, 8)}"
