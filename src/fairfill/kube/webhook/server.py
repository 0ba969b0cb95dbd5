"""Answers the API server's admission reviews over HTTPS."""

import asyncio
import logging
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from fairfill.config.loading import CONFIGMAP_NAMES, config_from_configmaps
from fairfill.kube.webhook.admission import Json, Refusal, Request, admit
from fairfill.kube.webhook.issuer import Issuer
from fairfill.kube.webhook.policy import Options, Policy
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import ConfigMap, Namespace, Part
from fairfill.kubeclient.watch import Mirror
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

LARGEST_REVIEW = 7 * 2**20  # An object and its old version, at the API server's own limit of 3 MiB each.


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
        self._checking_config = asyncio.Lock()

    async def run(self, issuer: Issuer, host: str | None, port: int) -> None:
        app = web.Application(client_max_size=LARGEST_REVIEW)
        app.add_routes([web.post("/admit", self._answer), web.get("/healthz", _healthy)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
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
                await web.TCPSite(runner, host, port, ssl_context=issuer.tls).start()
                log.info("answering admission reviews on port %d", port)
        except* OSError as errors:
            raise UserError(f"cannot listen on port {port}: {errors.exceptions[0]}") from None
        finally:
            await runner.cleanup()

    async def _answer(self, http: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
        except (msgspec.DecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not an admission review: {error}") from None
        response: Json = {"uid": request.uid, "allowed": True}
        try:
            if request.kind.kind == "ConfigMap":
                await self._check_config(request)
            elif patch := admit(request, self._policy, await self._annotations_of(request.namespace)):
                response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        except (Refusal, UserError, msgspec.ValidationError) as error:
            response |= {"allowed": False, "status": {"code": 403, "message": str(error)}}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    async def _annotations_of(self, name: str) -> dict[str, str]:
        """A namespace and its first pods are often made together, quicker than the watch shows it."""
        if (namespace := self._namespaces.objects.get(name)) is None:
            try:
                namespace = await self._api.get(
                    f"/api/v1/namespaces/{quote(name, safe='')}", Namespace, timeout=2
                )
            except (ApiError, msgspec.DecodeError) as error:
                raise Refusal(f"cannot read namespace {name}: {error}") from None
        return namespace.metadata.annotations

    async def _check_config(self, request: Request) -> None:
        proposed = msgspec.convert(request.object, ConfigMap)
        if request.namespace != self._config_namespace or proposed.metadata.name not in CONFIGMAP_NAMES:
            return
        maps = self._configmaps() | {proposed.metadata.name: proposed}
        Policy(self._policy.options, _settings(maps))
        async with (
            self._checking_config
        ):  # A large file takes seconds, and pods must not wait behind several.
            await asyncio.to_thread(config_from_configmaps, msgspec.to_builtins(list(maps.values())))

    def _configmaps(self) -> dict[str, ConfigMap]:
        return {each.metadata.name: each for mirror in self._maps for each in mirror.objects.values()}

    def _reload(self) -> None:
        try:
            self._policy = Policy(self._policy.options, _settings(self._configmaps()))
        except UserError as error:
            log.error("the settings stay as they were: %s", error)


def _settings(maps: dict[str, ConfigMap]) -> dict[str, str]:
    return {key: text for name in CONFIGMAP_NAMES if name in maps for key, text in maps[name].data.items()}


async def _healthy(_: web.Request) -> web.Response:
    return web.Response()
