import asyncio
import base64
import socket
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from fairfill.kube.webhook.certificates import read_identities, renew_authorities, renew_server
from fairfill.kube.webhook.issuer import Issuer
from fairfill.kubeclient.api import connect
from tests.support.chart import HERE, REGISTRATION

NAME = "fairfill.fairfill.svc"


def test_for_twelve_years_a_client_with_a_year_old_bundle_trusts_the_server():
    start = datetime(2027, 1, 1, tzinfo=UTC)
    authorities, pem, bundles, serials = [], b"", [], set()
    for week in range(12 * 52):
        now = start + timedelta(weeks=week)
        authorities = renew_authorities(authorities, now)
        server = renew_server(pem, authorities, [NAME], now)
        pem = server.pem
        bundles.append([authority.certificate for authority in authorities])
        serials.add(server.certificate.serial_number)

        trust = PolicyBuilder().store(Store(bundles[max(0, week - 52)])).time(now + timedelta(days=20))
        trust.build_server_verifier(x509.DNSName(NAME)).verify(server.certificate, [])

    assert max(map(len, bundles)) == 2
    assert 60 < len(serials) < 80


def test_a_damaged_or_foreign_or_misnamed_certificate_is_replaced():
    now = datetime.now(UTC)
    ours, theirs = renew_authorities([], now), renew_authorities([], now)
    good = renew_server(b"", ours, [NAME], now)

    assert renew_server(good.pem, ours, [NAME], now).pem == good.pem
    assert renew_server(good.pem, theirs, [NAME], now).pem != good.pem
    assert renew_server(good.pem, ours, [NAME, "localhost"], now).pem != good.pem
    assert read_identities(good.certificate_pem + ours[0].key_pem) == []
    assert read_identities(good.pem[:100] + good.pem[140:]) == []


def test_replicas_that_start_together_agree_and_mend_what_was_cleared(installed):
    plane = installed.plane
    installed.webhook.close()
    plane.patch(f"{HERE}/secrets/fairfill-webhook", {"data": None})

    async def start_replicas():
        async with connect(str(plane.kubeconfig_for("fairfill", "fairfill-webhook"))) as api:
            await asyncio.gather(*(Issuer(api, "fairfill", [NAME], "zz-fairfill").renew() for _ in range(4)))

    try:
        asyncio.run(start_replicas())
        bundle = plane.get(f"{HERE}/configmaps/fairfill-ca")["data"]["ca.crt"]
        registered = {hook["clientConfig"]["caBundle"] for hook in plane.get(REGISTRATION)["webhooks"]}
    finally:
        installed.start_webhook()

    assert bundle.count("BEGIN CERTIFICATE") == 1
    assert registered == {base64.b64encode(bundle.encode()).decode()}
    strict = ssl.create_default_context(cadata=bundle)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with socket.create_connection(("127.0.0.1", installed.ports["webhook"])) as plain:
        strict.wrap_socket(plain, server_hostname="fairfill-webhook.fairfill.svc").close()
