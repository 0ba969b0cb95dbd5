"""Where the API server is, and who we are to it."""

import math
import os
import ssl
import time
from pathlib import Path

from msgspec import Struct
lazy import yaml
lazy from kubernetes_asyncio.client import Configuration
lazy from kubernetes_asyncio.config import load_kube_config

from fairfill.model.errors import UserError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TOKEN_REREAD_SECONDS = 60


class Credentials(Struct, frozen=True):
    server: str
    tls: ssl.SSLContext
    authorization: str
    namespace: str
    server_name: str | None = None
    proxy: str | None = None
    stale_at: float = math.inf  # On the monotonic clock. A 401 makes them stale at once.


async def load_credentials(kubeconfig: str | None, previous: Credentials | None = None) -> Credentials:
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _in_cluster(previous)
    return await _from_kubeconfig(kubeconfig or os.path.expanduser("~/.kube/config"))


def _in_cluster(previous: Credentials | None) -> Credentials:
    """Three files, read here because the library that does it would double the agent's memory."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        # Open connections are pooled by their context, so it is kept and only learns new authorities.
        tls = previous.tls if previous else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(SERVICE_ACCOUNT / "ca.crt")
        return Credentials(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            tls=tls,
            authorization="Bearer " + (SERVICE_ACCOUNT / "token").read_text().strip(),
            namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
            stale_at=time.monotonic() + TOKEN_REREAD_SECONDS,
        )
    except OSError as error:
        raise UserError(
            f"cannot read the service account in {SERVICE_ACCOUNT}: {error.strerror}; "
            "mount its token, or set KUBECONFIG"
        ) from error


async def _from_kubeconfig(paths: str) -> Credentials:
    files = [path for path in map(os.path.expanduser, paths.split(os.pathsep)) if os.path.isfile(path)]
    if not files:
        raise UserError(f"no cluster found: {paths} does not exist; set KUBECONFIG, or run in a pod")

    found = Configuration()
    try:
        filled, context = _choose_context(files)
        loader = await load_kube_config(os.pathsep.join(filled), context, client_configuration=found)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' authorities predate it; kubectl agrees.
        if not found.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except Exception as error:  # The library passes on whatever the YAML parser or a plugin raises.
        raise UserError(f"{paths}: not a usable kubeconfig: {error}") from error
    return Credentials(
        server=str(found.host),
        tls=tls,
        authorization=found.api_key.get("BearerToken", "").strip(),
        namespace=(loader.current_context or {}).get("context", {}).get("namespace") or "default",
        server_name=found.tls_server_name,
        proxy=found.proxy,
    )


def _choose_context(files: list[str]) -> tuple[list[str], str]:
    """The files that are not empty, and kubectl's context: the first named. The library takes the last."""
    configs = {file: config for file in files if (config := yaml.safe_load(Path(file).read_bytes()))}
    if not configs:
        raise ValueError("it is empty; set KUBECONFIG to the file that kubectl uses")
    if not all(isinstance(config, dict) for config in configs.values()):
        raise ValueError("expected a mapping with clusters, contexts and users")
    names = {str(each.get("name")) for config in configs.values() for each in config.get("contexts") or ()}
    if not names:
        raise ValueError("it has no contexts; set KUBECONFIG to the file that kubectl uses")
    current = next(filter(None, (config.get("current-context") for config in configs.values())), None)
    if current not in names:
        cause = f"its current context {current!r} does not exist" if current else "it has no current context"
        raise ValueError(f"{cause}; run `kubectl config use-context` with one of: {', '.join(sorted(names))}")
    return list(configs), current
