"""Lets Kubernetes say who holds a token, and RBAC what they may do in Fairfill's API."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable

import msgspec

from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import Part
from fairfill.model.access import AccessUnavailable, Caller

# No such resources exist; they are names for roles to grant.
SEE_ALL = {"group": "fairfill.io", "resource": "applications", "verb": "list"}
REPORT = {"group": "fairfill.io", "resource": "reports", "verb": "create"}

REMEMBER_SECONDS = 60.0
LONGEST_TOKEN = 32_768
MOST_REMEMBERED = 20_000
MOST_AT_ONCE = 64  # Anybody can send tokens, and each new one costs the API server a request.

_ABOUT_THE_TOKEN = "authentication.kubernetes.io/"
NODE_NAME = _ABOUT_THE_TOKEN + "node-name"


class _User(Part):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}  # noqa: RUF012


class _Status(Part):
    authenticated: bool = False
    user: _User = msgspec.field(default_factory=_User)
    allowed: bool = False


class _Review(Part):
    status: _Status


class _Memory[T]:
    """Recent answers. Callers who ask the same thing at once share one request, and failures are not kept."""

    def __init__(self) -> None:
        # Each is oldest first. They are apart so that a flood of made-up tokens pushes out no good one.
        self._yes: OrderedDict[Hashable, tuple[float, T]] = OrderedDict()
        self._no: OrderedDict[Hashable, tuple[float, T]] = OrderedDict()
        self._asking: dict[Hashable, asyncio.Future[T]] = {}

    async def recall(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        if (known := self._yes.get(key) or self._no.get(key)) and known[0] > time.monotonic():
            return known[1]
        if key not in self._asking:
            if len(self._asking) >= MOST_AT_ONCE and key not in self._yes:
                raise AccessUnavailable("too many tokens are being checked")
            self._asking[key] = asyncio.ensure_future(ask())
            self._asking[key].add_done_callback(lambda _: self._keep(key))
        return await asyncio.shield(self._asking[key])

    def _keep(self, key: Hashable) -> None:
        answer = self._asking.pop(key)
        if not answer.cancelled() and answer.exception() is None:
            self._yes.pop(key, None)
            self._no.pop(key, None)
            answers = self._yes if answer.result() else self._no
            answers[key] = time.monotonic() + REMEMBER_SECONDS, answer.result()
            if len(answers) > MOST_REMEMBERED:
                answers.popitem(last=False)


class ClusterAccess:
    """Implements `Access`."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._holders: _Memory[_User | None] = _Memory()
        self._grants: _Memory[bool] = _Memory()

    async def identify(self, token: str) -> Caller | None:
        if not token or len(token) > LONGEST_TOKEN or not token.isascii():
            return None
        digest = hashlib.sha256(token.encode()).digest()
        user = await self._holders.recall(digest, lambda: self._holder(token))
        if user is None:
            return None
        # The API server vouches for this name: it is the node of the pod that the token was made for.
        node = next(iter(user.extra.get(NODE_NAME, ())), "")
        return Caller(
            user.username,
            user.groups,
            sees_all=await self._may(user, SEE_ALL),
            reports_for=node if node and await self._may(user, REPORT) else "",
        )

    async def _holder(self, token: str) -> _User | None:
        status = await self._review("authentication.k8s.io/v1/tokenreviews", {"token": token})
        # The API server takes a token that it cannot parse for none, and so authenticates it as anonymous.
        return (
            status.user
            if status.authenticated and "system:unauthenticated" not in status.user.groups
            else None
        )

    async def _may(self, user: _User, action: dict[str, str]) -> bool:
        # Without the details of each pod, all the agents share one answer.
        extra = {key: value for key, value in user.extra.items() if not key.startswith(_ABOUT_THE_TOKEN)}
        spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": extra}

        async def ask() -> bool:
            path = "authorization.k8s.io/v1/subjectaccessreviews"
            return (await self._review(path, {**spec, "resourceAttributes": action})).allowed

        return await self._grants.recall(msgspec.json.encode([spec, action]), ask)

    async def _review(self, path: str, spec: dict[str, object]) -> _Status:
        try:
            review: _Review = await self._api.post(
                f"/apis/{path}", {"spec": spec}, _Review, tries=2, timeout=5
            )
        except ApiError as error:
            raise AccessUnavailable(f"the API server did not check the token: {error}") from error
        return review.status
