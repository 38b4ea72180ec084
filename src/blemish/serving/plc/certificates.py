"""The X.509 certificates of the OPC UA server and of its trusted clients."""

import ipaddress
import socket
from pathlib import Path
from typing import NamedTuple

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID
from filelock import FileLock

from blemish.errors import BlemishError
from blemish.io.files import atomic_write

CERTIFICATE_NAME = "certificate.der"
KEY_NAME = "key.pem"
VALIDITY_DAYS = 20 * 365  # a line must not stop because a pinned certificate expires
MAX_FILE_BYTES = 2**16


class Identity(NamedTuple):
    certificate: x509.Certificate
    key: RSAPrivateKey
    application_uri: str


def read_certificate(path: Path) -> x509.Certificate:
    """Read a certificate in PEM or DER encoding, or raise BlemishError."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES)
        is_pem = b"-----BEGIN" in content
        return (x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate)(content)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not an X.509 certificate in DER or PEM encoding"
        raise BlemishError(f"The certificate {path} cannot be read: {cause}.") from error


def ensure_identity(directory: Path, host: str) -> Identity:
    """Read the certificate and key in `directory`, first creating any that is missing.

    Neither is ever replaced, because clients pin the certificate. A new one names the IP address `host`.
    """
    certificate_path, key_path = directory / CERTIFICATE_NAME, directory / KEY_NAME
    if not certificate_path.exists():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(directory / ".lock"):
            _create_identity(certificate_path, key_path, host)
    certificate, key = read_certificate(certificate_path), _read_key(key_path)
    if certificate.public_key() != key.public_key():
        raise BlemishError(f"{key_path} is not the key of {certificate_path}.")
    uris = [
        uri
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier)
    ]
    if not uris:
        raise BlemishError(f"{certificate_path} needs an application URI as a subject alternative name.")
    return Identity(certificate, key, uris[0])


def _create_identity(certificate_path: Path, key_path: Path, host: str) -> None:
    if certificate_path.exists():  # another process held the lock
        return
    if not key_path.exists():
        key_path.touch(mode=0o600)
    if not key_path.stat().st_size:
        key_path.write_bytes(cert_gen.dump_private_key_as_pem(cert_gen.generate_private_key()))
    host_name = socket.gethostname().encode("idna").decode()
    names = [
        x509.UniformResourceIdentifier(f"urn:{host_name}:blemish"),
        x509.DNSName(host_name),
        x509.IPAddress(ipaddress.ip_address(host)),
    ]
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = cert_gen.generate_self_signed_app_certificate(
        _read_key(key_path), "Blemish", {"organizationName": "Blemish"}, names, usages, VALIDITY_DAYS
    )
    with atomic_write(certificate_path) as file:
        file.write(certificate.public_bytes(serialization.Encoding.DER))


def _read_key(path: Path) -> RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "it is not an unencrypted key in PEM encoding"
        raise BlemishError(f"The private key {path} cannot be read: {cause}.") from error
    if not isinstance(key, RSAPrivateKey):
        raise BlemishError(f"{path} must be an RSA key.")
    return key
