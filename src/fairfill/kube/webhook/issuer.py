"""Keeps an installation's certificates in the objects that its chart made for them.

Every replica does this. Each write names the version that it read, so one wins and the others adopt its work.
"""

import asyncio
import logging
import ssl
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime

from fairfill.kube.webhook.certificates import Identity, read_identities, renew_authorities, renew_server
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import ConfigMap, Object, Part

log = logging.getLogger(__name__)

CHECK_SECONDS = 10


class _Secret(Object):
    data: dict[str, bytes] = {}  # noqa: RUF012


class _ClientConfig(Part):
    ca_bundle: bytes = b""


class _Webhook(Part):
    name: str
    client_config: _ClientConfig


class _Registration(Object):
    webhooks: tuple[_Webhook, ...] = ()


class Issuer:
    def __init__(self, api: Api, name: str, api_hosts: Sequence[str], registration: str) -> None:
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._api, self._name, self._api_hosts, self._registration = api, name, api_hosts, registration
        self._here = f"/api/v1/namespaces/{api.namespace}"
        self._serving = b""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            try:
                await self.renew()
            except ApiError as error:
                log.warning("cannot check the certificates, and will try again: %s", error)

    async def renew(self) -> None:
        while True:
            try:
                return await self._renew(datetime.now(UTC))
            except ApiError as error:
                if error.status != 409:
                    raise

    async def _renew(self, now: datetime) -> None:
        secret = await self._api.get(f"{self._here}/secrets/{self._name}-webhook", _Secret)
        authorities = renew_authorities(read_identities(secret.data.get("authorities.pem", b"")), now)
        own_names = [f"{self._name}-webhook.{self._api.namespace}.svc"]
        own = renew_server(secret.data.get("server.pem", b""), authorities, own_names, now)
        all_pem = b"".join(authority.pem for authority in authorities)
        await self._store(secret, {"authorities.pem": all_pem, "server.pem": own.pem})
        self._serve(own)

        bundle = b"".join(authority.certificate_pem for authority in authorities)
        if self._registration:
            await self._register(bundle)
        path = f"{self._here}/configmaps/{self._name}-ca"
        if (await self._api.get(path, ConfigMap)).data.get("ca.crt") != bundle.decode():
            await self._api.patch(path, {"data": {"ca.crt": bundle.decode()}})

        secret = await self._api.get(f"{self._here}/secrets/{self._name}-api", _Secret)
        current = secret.data.get("tls.crt", b"") + secret.data.get("tls.key", b"")
        server = renew_server(current, authorities, self._api_hosts, now)
        await self._store(secret, {"tls.crt": server.certificate_pem, "tls.key": server.key_pem})

    async def _store(self, secret: _Secret, data: dict[str, bytes]) -> None:
        if not data.items() <= secret.data.items():
            change = {"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data}
            await self._api.patch(f"{self._here}/secrets/{secret.metadata.name}", change)
            log.info("stored new certificates in Secret %s", secret.metadata.key)

    def _serve(self, identity: Identity) -> None:
        if identity.pem != self._serving:
            # The ssl module reads keys only from files.
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(identity.pem)
                self.tls.load_cert_chain(file.name)
            self._serving = identity.pem

    async def _register(self, bundle: bytes) -> None:
        path = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{self._registration}"
        registration = await self._api.get(path, _Registration)
        stale = [hook.name for hook in registration.webhooks if hook.client_config.ca_bundle != bundle]
        if stale:
            hooks = [_Webhook(name, _ClientConfig(bundle)) for name in stale]
            await self._api.patch(path, {"webhooks": hooks}, "strategic")
