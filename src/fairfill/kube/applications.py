"""Which application a pod belongs to. The first pod of one decides its user, queue and gang."""

import hashlib
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from fairfill.kube import names
from fairfill.kube.namespaces import NamespaceTerms
from fairfill.kube.pods import PodFacts, Request, read_user
from fairfill.kube.task_groups import pod_group_gang, read_gang, read_parameters
from fairfill.kube.view import ClusterView
from fairfill.model.specs import AppSpec, GangSpec


class Application(Struct, gc=False):
    spec: AppSpec
    declarer: PodFacts | None = None  # A pod with the task groups, after which stand-ins are modelled.
    failures: int = 0
    declared: bool = True  # False when we saw its first pod, and that had no task groups.


class NotYet(Exception):
    """The pod's application cannot be described until another object exists."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason, self.message = reason, message


class Applications:
    def __init__(
        self, view: ClusterView, unique_ids: bool, warn: Callable[[PodFacts, str, str], None]
    ) -> None:
        self.live: dict[str, Application] = {}
        self._view = view
        self._unique_ids = unique_ids
        self._warn = warn
        self._restored: dict[str, AppSpec] = {}  # Those whose pods we have not met yet.

    def restore(self, spec: AppSpec, failures: int) -> None:
        self.live[spec.id] = Application(spec, failures=failures)
        self._restored[spec.id] = spec

    def forget(self, app_id: str) -> None:
        self.live.pop(app_id, None)
        self._restored.pop(app_id, None)

    def join(self, pod: PodFacts, request: Request, known_id: str | None) -> Application:
        """Raises NotYet, but never for a pod that already has a node."""
        app_id = known_id or self._free_id(self._wanted_id(pod, request), pod, request)
        app = self.live.get(app_id)
        if app is None:
            spec = self._describe(app_id, pod, request)
            app = self.live[app_id] = Application(spec, declared=bool(request.task_groups))
        elif app_id in self._restored and app.spec.gang and request.task_groups:
            # The ledger keeps a gang's sizes, but not its placement rules.
            del self._restored[app_id]
            app.spec = replace(app.spec, gang=self._gang(pod, request) or app.spec.gang)
        elif pod.waits and request.queue and request.queue.lower() != app.spec.queue.lower():
            self._warn(pod, "QueueIgnored", f"The first pod of application {app_id} has chosen its queue")
        if request.task_groups and not pod.ended and not self._exists(app.declarer):
            app.declarer = pod
        if pod.waits and (request.task_groups or pod.task.group):
            self._check_membership(pod, request, app)
        return app

    def _check_membership(self, pod: PodFacts, request: Request, app: Application) -> None:
        gang, group = app.spec.gang, pod.task.group
        if gang and group and all(group != each.name for each in gang.groups):
            self._warn(pod, "TaskGroupsError", f"The gang of {app.spec.id} has no members in group {group!r}")
        elif not gang and request.task_groups and not app.declared:
            message = f"Scheduling without a gang. The first pod of {app.spec.id} had no {names.TASK_GROUPS}"
            self._warn(pod, "TaskGroupsError", message)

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

    def _free_id(self, app_id: str, pod: PodFacts, request: Request) -> str:
        """Joining another namespace's application would use its queue and its bill, so that is a new one."""
        apart = f"{app_id}@{pod.namespace}"
        app = self.live.get(app_id)
        if apart in self.live or (app and app.spec.namespace != pod.namespace):
            return self._free_id(apart, pod, request)
        # An application has one gang, so a second PodGroup under the same id needs one of its own.
        if request.pod_group and pod.waits:
            apart = f"{app_id}.{request.pod_group}"
            groups = app.spec.gang.groups if app and app.spec.gang else ()
            if apart in self.live or (app and all(group.name != request.pod_group for group in groups)):
                return self._free_id(apart, pod, request)
        # Pods that name no application did not ask to share a stranger's queue, limits or bill.
        if self._names_none(pod, request):
            owner = (read_user(request.user_info)[0], request.queue.lower())
            apart = f"{app_id}-{hashlib.sha256(repr(owner).encode()).hexdigest()[:8]}"
            if apart in self.live or (app and (app.spec.user, app.spec.queue.lower()) != owner):
                return self._free_id(apart, pod, request)
        return app_id

    def _names_none(self, pod: PodFacts, request: Request) -> bool:
        """YuniKorn's admission controller wrote the generated id on such pods."""
        return not request.pod_group and request.app_id in ("", names.shared_app_id(pod.namespace))

    def _describe(self, app_id: str, pod: PodFacts, request: Request) -> AppSpec:
        terms = self._view.namespaces.get(pod.namespace)
        if terms is None:
            if pod.waits:  # Watches are not in step with each other, and the namespace may carry a quota.
                raise NotYet("NamespaceUnknown", f"Its namespace {pod.namespace} has not been seen yet")
            terms = NamespaceTerms({"namespace": pod.namespace})
        user, groups = read_user(request.user_info)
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
            group = self._view.pod_groups.objects.get(f"{pod.namespace}/{request.pod_group}")
            if group is None and pod.waits:
                raise NotYet("PodGroupMissing", f"Its PodGroup {request.pod_group} does not exist")
            return pod_group_gang(group) if group else None
        if not request.task_groups:
            return None
        if ignored := read_parameters(request.gang_parameters).ignored:
            self._warn(pod, "TaskGroupsError", f"Ignoring part of {names.GANG_PARAMETERS}: {ignored}")
        try:
            return read_gang(
                self._view.constraints, pod.namespace, request.task_groups, request.gang_parameters
            )
        except ValueError as error:
            self._warn(pod, "TaskGroupsError", f"Scheduling without a gang. {names.TASK_GROUPS}: {error}")
            return None
