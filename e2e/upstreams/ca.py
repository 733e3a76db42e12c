"""A throwaway certificate authority, strict enough for Python 3.13."""

import datetime
import ipaddress
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


def write_certificates(folder: Path, names: Iterable[str]) -> None:
    """Writes a new CA's `ca.crt` and `ca.key`, and a server's `tls.crt` and `tls.key` for the names."""
    key = ec.generate_private_key(ec.SECP256R1())
    # Verifiers look an issuer up by its name, so no two share one.
    subject = _name(f"Outrider test CA {key.public_key().public_numbers().x % 10**12}")
    ca = (
        _certificate(subject, key, subject, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in _files("ca", ca, key, key).items():
        (folder / name).write_bytes(content)
    for name, content in issue(folder, names).items():
        (folder / name).write_bytes(content)


def issue(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """`tls.crt` and `tls.key` for one more server, from the CA in the folder."""
    ca_key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
    assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate((folder / "ca.crt").read_bytes()).subject
    leaf = (
        _certificate(_name("upstream"), key, issuer, ca_key)
        .add_extension(x509.SubjectAlternativeName([_general_name(name) for name in names]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return _files("tls", leaf, key, ca_key)


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _files(
    stem: str,
    certificate: x509.CertificateBuilder,
    key: ec.EllipticCurvePrivateKey,
    issuer_key: ec.EllipticCurvePrivateKey,
) -> dict[str, bytes]:
    pem = serialization.Encoding.PEM
    return {
        f"{stem}.crt": certificate.sign(issuer_key, hashes.SHA256()).public_bytes(pem),
        f"{stem}.key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name, issuer_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=90))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
