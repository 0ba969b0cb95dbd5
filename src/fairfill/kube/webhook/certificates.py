"""A private certificate authority, and the rules by which it and its certificates are replaced in time."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from msgspec import Struct

AUTHORITY_LIFE = timedelta(days=4 * 365)
SERVER_LIFE = timedelta(days=90)
CLOCK_SKEW = timedelta(hours=1)

_PAIR = re.compile(rb"(-----BEGIN CERTIFICATE-----.+?)(-----BEGIN PRIVATE KEY-----.+?KEY-----\n)", re.DOTALL)


class Identity(Struct, frozen=True):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    @property
    def pem(self) -> bytes:
        return self.certificate_pem + self.key_pem

    def time_left(self, now: datetime) -> timedelta:
        return self.certificate.not_valid_after_utc - now


def read_identities(pem: bytes) -> list[Identity]:
    """Each certificate that is followed by its key. Damaged ones are left out, and so get replaced."""
    identities = []
    for certificate_pem, key_pem in _PAIR.findall(pem):
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, None)
        except ValueError:
            continue
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
            identities.append(Identity(certificate, key))
    return identities


def renew_authorities(authorities: Sequence[Identity], now: datetime) -> list[Identity]:
    """Oldest first. A successor is made at half-life, so clients trust it long before it signs anything."""
    valid = [authority for authority in authorities if authority.time_left(now) > timedelta()]
    if not valid or valid[-1].time_left(now) < AUTHORITY_LIFE / 2:
        valid.append(_issue(None, (), now))
    return valid


def renew_server(
    pem: bytes, authorities: Sequence[Identity], names: Sequence[str], now: datetime
) -> Identity:
    """The identity in `pem` while it is good, and otherwise a new one."""
    for current in read_identities(pem):
        if (
            current.time_left(now) > SERVER_LIFE / 3
            and _names_of(current.certificate) == list(names)
            and any(_has_signed(authority, current.certificate) for authority in authorities)
        ):
            return current
    return _issue(next(each for each in authorities if each.time_left(now) > SERVER_LIFE), names, now)


def _names_of(certificate: x509.Certificate) -> list[str]:
    return [
        name
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value.get_values_for_type(x509.DNSName)
    ]


def _has_signed(authority: Identity, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority.certificate)
    except ValueError, InvalidSignature:
        return False
    return True


def _issue(signer: Identity | None, names: Sequence[str], now: datetime) -> Identity:
    """A server's identity or, with no signer, an authority's. Python's strict checks need each extension."""
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    signing_key = signer.key if signer else key
    title = "Fairfill server" if signer else f"Fairfill authority {serial % 16**8:08x}"
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signer is None,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(signer.certificate.subject if signer else subject)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + (SERVER_LIFE if signer else AUTHORITY_LIFE))
        .add_extension(x509.BasicConstraints(signer is None, None if signer else 0), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False)
    )
    if signer:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
        builder = builder.add_extension(
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
        )
    return Identity(builder.sign(signing_key, hashes.SHA256()), key)
