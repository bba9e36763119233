"""Throwaway keys for one control plane."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

_KEY_IDENTIFIERS = (x509.AuthorityKeyIdentifier, x509.SubjectKeyIdentifier)


class Authority:
    """Writes NAME.crt and NAME.key into a directory; its own are ca.crt and ca.key."""

    def __init__(self, directory: Path, *, key_identifiers: bool = True) -> None:
        """Without `key_identifiers` its certificates are like those of an older cluster."""
        self._key_identifiers = key_identifiers
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "gpumend sandbox")])
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self._write("ca", self._key, self._name, [x509.BasicConstraints(ca=True, path_length=None), usage])

    def issue(self, name: str, user: str, group: str = "", addresses: Sequence[str] = ()) -> None:
        subject = [x509.NameAttribute(NameOID.COMMON_NAME, user)]
        if group:
            subject.append(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
        extensions: list[x509.ExtensionType] = [
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        ]
        if addresses:
            extensions.append(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(a)) for a in addresses]))
        self._write(name, ec.generate_private_key(ec.SECP256R1()), x509.Name(subject), extensions)

    def _write(
        self, name: str, key: ec.EllipticCurvePrivateKey, subject: x509.Name, extensions: list[x509.ExtensionType]
    ) -> None:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(365)
        )
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            if self._key_identifiers or not isinstance(extension, _KEY_IDENTIFIERS):
                builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        pem = serialization.Encoding.PEM
        (self._directory / f"{name}.crt").write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        (self._directory / f"{name}.key").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        )
