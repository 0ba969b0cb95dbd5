"""Whose word the webhook takes, and which namespaces it routes."""

from collections.abc import Iterable, Mapping
from typing import Any

import re2  # type: ignore[import-untyped]
from msgspec import Struct

from fairfill.kube.names import NAMESPACE_ENABLE
from fairfill.kubeclient.objects import Part
from fairfill.model.errors import UserError

# The second is the name of all controllers where they do not have an account each.
SYSTEM_USERS = "^system:serviceaccount:kube-system:,^system:kube-controller-manager$"


class User(Part):
    username: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}  # noqa: RUF012


class Options(Struct, frozen=True):
    """From the command line, where the chart puts the same values as in the webhook's registration."""

    scheduler_names: tuple[str, ...]
    own_namespace: str
    routed_namespaces: tuple[str, ...] = ()
    trusted_users: tuple[str, ...] = ()
    trusted_groups: tuple[str, ...] = ()


class Patterns:
    """Unanchored regular expressions, in the syntax that Go and CEL use."""

    def __init__(self, source: str, texts: Iterable[str]) -> None:
        options = re2.Options()
        options.log_errors = False
        self._patterns: list[Any] = []
        for text in filter(None, map(str.strip, texts)):
            try:
                self._patterns.append(re2.compile(text, options))
            except re2.error:
                raise UserError(f"{source}: {text!r} is not a regular expression") from None

    def match(self, *names: str) -> bool:
        return any(pattern.search(name) for pattern in self._patterns for name in names)


class Policy:
    """`settings` are the keys of YuniKorn's ConfigMaps."""

    def __init__(self, options: Options, settings: Mapping[str, str]) -> None:
        def patterns(key: str, default: str = "") -> Patterns:
            key = f"admissionController.{key}"
            return Patterns(key, settings.get(key, default).split(","))

        def flag(key: str, default: bool) -> bool:
            key = f"admissionController.{key}"
            text = settings.get(key, str(default)).strip().lower()
            if text not in ("true", "t", "1", "false", "f", "0"):
                raise UserError(f"{key}: {text!r} is neither true nor false")
            return text in ("true", "t", "1")

        self.options = options
        self.checks_identity = not flag("accessControl.bypassAuth", False)
        self.system_users = patterns("accessControl.systemUsers", SYSTEM_USERS)
        self._trusts_controllers = flag("accessControl.trustControllers", True)
        self._external_users = patterns("accessControl.externalUsers")
        self._external_groups = patterns("accessControl.externalGroups")
        self._routed = Patterns("--route-namespace", options.routed_namespaces)
        self._processed = patterns("filtering.processNamespaces")
        self._bypassed = patterns("filtering.bypassNamespaces")

    def trusts(self, user: User) -> bool:
        """Whether the user may make pods in other people's names."""
        return (
            (self._trusts_controllers and self.system_users.match(user.username))
            or user.username in self.options.trusted_users
            or not set(user.groups).isdisjoint(self.options.trusted_groups)
            or self._external_users.match(user.username)
            or self._external_groups.match(*user.groups)
        )

    def routes(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        if namespace in (self.options.own_namespace, "kube-system"):
            return False
        # While YuniKorn still answers to its name, the namespaces that chose it are not ours to take.
        inherited = "yunikorn" in self.options.scheduler_names
        if inherited and NAMESPACE_ENABLE in annotations:
            return annotations[NAMESPACE_ENABLE] == "true"
        chosen = self._routed.match(namespace) or (inherited and self._processed.match(namespace))
        return chosen and not self._bypassed.match(namespace)
