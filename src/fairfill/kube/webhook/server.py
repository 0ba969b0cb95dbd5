"""Answers the API server's admission reviews over HTTPS."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from fairfill.config.loading import CONFIGMAP_NAMES, config_from_configmaps
from fairfill.kube.access import NODE_NAME
from fairfill.kube.webhook.admission import Json, Refusal, Request, admit
from fairfill.kube.webhook.issuer import Issuer
from fairfill.kube.webhook.policy import Options, Policy
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import ConfigMap, Namespace, Part, Pod
from fairfill.kubeclient.watch import Mirror
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

LARGEST_REVIEW = 7 * 2**20  # An object and its old version, at the API server's own limit of 3 MiB each.
LARGEST_CONFIGMAP = 3 * 2**20
# Any pod in the cluster can connect, so these bound the memory that callers can take.
SMALL_REVIEW = 64 * 2**10
LARGE_REVIEWS_AT_ONCE = 4
MOST_CONNECTIONS = 512
PATIENCE_SECONDS = 10  # The API server has given up by then.


class Gone(Refusal):
    pass


class _Review(Part):
    request: Request


class Webhook:
    def __init__(self, api: Api, options: Options, config_namespace: str) -> None:
        self._api, self._config_namespace = api, config_namespace
        self._policy = Policy(options, {})
        self._namespaces = Mirror(api, "/api/v1/namespaces", Namespace)
        path = f"/api/v1/namespaces/{config_namespace}/configmaps"
        self._maps = [
            Mirror(api, path, ConfigMap, self._reload, fields=f"metadata.name={name}")
            for name in CONFIGMAP_NAMES
        ]
        self._config_checker = ThreadPoolExecutor(1)  # A large file takes seconds, and pods must not wait.
        self._large_reviews = asyncio.Semaphore(LARGE_REVIEWS_AT_ONCE)

    async def run(self, issuer: Issuer, host: str | None, port: int) -> None:
        app = web.Application(client_max_size=LARGEST_REVIEW)
        app.add_routes([web.post("/admit", self._answer), web.get("/healthz", _healthy)])
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=5, auto_decompress=False, read_bufsize=2**14
        )
        await runner.setup()
        watches: list[Mirror[Any]] = [self._namespaces, *self._maps]
        try:
            await issuer.renew()
        except ApiError as error:
            raise UserError(
                f"cannot keep the certificates in the objects that the chart makes: {error}"
            ) from None
        try:
            async with asyncio.TaskGroup() as group:
                for work in (issuer.run(), *(watch.run() for watch in watches)):
                    group.create_task(work)
                for watch in watches:
                    await watch.synced.wait()
                listener = await asyncio.get_running_loop().create_server(
                    partial(_accept, runner),
                    host,
                    port,
                    ssl=issuer.tls,
                    ssl_handshake_timeout=PATIENCE_SECONDS,
                    ssl_shutdown_timeout=1,
                )
                group.create_task(listener.serve_forever())
                log.info("answering admission reviews on port %d", port)
        except* OSError as errors:
            raise UserError(f"cannot listen on port {port}: {errors.exceptions[0]}") from None
        finally:
            await runner.cleanup()

    async def _answer(self, http: web.Request) -> web.Response:
        if http.content_length is None:
            raise web.HTTPLengthRequired
        if http.content_length > LARGEST_REVIEW:
            raise web.HTTPRequestEntityTooLarge(LARGEST_REVIEW, http.content_length)
        turn = self._large_reviews if http.content_length > SMALL_REVIEW else nullcontext()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS), turn:
                # Not `http.read`, whose body would stay with an idle connection.
                return await self._review(await http.content.read())
        except TimeoutError, ConnectionError:
            raise web.HTTPRequestTimeout from None

    async def _review(self, body: bytes) -> web.Response:
        try:
            request = msgspec.json.decode(body, type=_Review).request
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not an admission review: {error}") from None
        response: Json = {"uid": request.uid, "allowed": True}
        try:
            if request.kind.kind == "ConfigMap":
                await self._check_config(request)
            elif request.kind.kind == "Eviction":
                await self._check_eviction(request)
            elif patch := admit(request, self._policy, await self._annotations_of(request.namespace)):
                response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        except (Refusal, UserError, ValueError) as error:
            code = 404 if isinstance(error, Gone) else 403
            response |= {"allowed": False, "status": {"code": code, "message": str(error)}}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    async def _annotations_of(self, name: str) -> dict[str, str]:
        """A namespace and its first pods are often made together, quicker than the watch shows it."""
        namespace = self._namespaces.objects.get(name) or await self._fetch(Namespace, "namespaces", name)
        if namespace is None:
            raise Refusal(f"namespace {name[:63]} does not exist")
        return namespace.metadata.annotations

    async def _check_eviction(self, request: Request) -> None:
        """Only an agent's evictions come here, since neither RBAC nor a policy can see the pod's node."""
        own_node = request.user.extra.get(NODE_NAME, ())
        pod = await self._fetch(Pod, "namespaces", request.namespace, "pods", request.name)
        if pod is None:
            raise Gone(f"pod {request.name[:253]} not found")
        if pod.spec.node_name not in own_node:
            raise Refusal("an agent may evict only the pods on its own node")

    async def _fetch[T](self, kind: type[T], *path: str) -> T | None:
        try:
            return await self._api.get(
                "/api/v1/" + "/".join(quote(part[:253], safe="") for part in path), kind, timeout=2
            )
        except ApiError as error:
            if error.status == 404:
                return None
            raise Refusal(f"cannot ask the API server: {error}") from None

    async def _check_config(self, request: Request) -> None:
        if request.namespace != self._config_namespace or request.name not in CONFIGMAP_NAMES:
            return
        if len(request.object) > LARGEST_CONFIGMAP:
            raise Refusal(f"the ConfigMap is larger than {LARGEST_CONFIGMAP // 2**20} MiB")
        await asyncio.get_running_loop().run_in_executor(
            self._config_checker, self._load, request, self._configmaps()
        )

    def _load(self, request: Request, maps: dict[str, ConfigMap]) -> None:
        maps[request.name] = msgspec.json.decode(request.object, type=ConfigMap)
        Policy(self._policy.options, _settings(maps))
        config_from_configmaps(msgspec.to_builtins(list(maps.values())))

    def _configmaps(self) -> dict[str, ConfigMap]:
        return {each.metadata.name: each for mirror in self._maps for each in mirror.objects.values()}

    def _reload(self) -> None:
        try:
            self._policy = Policy(self._policy.options, _settings(self._configmaps()))
        except UserError as error:
            log.error("the settings stay as they were: %s", error)


def _accept(runner: web.AppRunner) -> asyncio.Protocol:
    """The oldest connections make way, so that idle ones cannot shut the API server out."""
    assert runner.server is not None
    for connection in runner.server.connections[:-MOST_CONNECTIONS]:
        if connection.transport:
            connection.transport.abort()
    return runner.server()


def _settings(maps: dict[str, ConfigMap]) -> dict[str, str]:
    return {key: text for name in CONFIGMAP_NAMES if name in maps for key, text in maps[name].data.items()}


async def _healthy(_: web.Request) -> web.Response:
    return web.Response()
