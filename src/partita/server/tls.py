"""The server's certificate, which can be replaced while connections stay open."""

import ssl
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding


class BadCertificate(Exception):
    """The message is one line for the operator."""


class Certificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._chain, self._key = chain, key
        self.load()
        self.context = self._newest
        # OpenSSL calls this in every handshake, also of a client that names no host.
        self.context.sni_callback = lambda connection, _name, _context: setattr(connection, "context", self._newest)

    def load(self) -> None:
        """Read the files again. If they are bad, what was loaded stays."""
        chain, key = self._chain, self._key

        def no_passphrase() -> NoReturn:
            raise BadCertificate(f"the key {key} is encrypted; give one that needs no passphrase")

        try:
            leaf = x509.load_pem_x509_certificates(chain.read_bytes())[0]
            key.open("rb").close()
        except OSError as error:
            raise BadCertificate(f"cannot read {error.filename}: {error.strerror}") from None
        except ValueError:
            raise BadCertificate(f"{chain} holds no certificate in PEM form") from None
        first, last = leaf.not_valid_before_utc, leaf.not_valid_after_utc
        if (now := datetime.now(UTC)) > last:
            raise BadCertificate(f"the certificate {chain} expired on {last:%Y-%m-%d %H:%M} UTC")
        if now < first:
            raise BadCertificate(f"the certificate {chain} is not valid before {first:%Y-%m-%d %H:%M} UTC")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(chain, key, no_passphrase)
        except OSError as error:
            cause = "it is no private key in PEM form"
            if reason := getattr(error, "reason", None):
                is_other = reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
                cause = "it is the key of another certificate" if is_other else reason.lower().replace("_", " ")
            raise BadCertificate(f"the key {key} cannot serve the certificate {chain}: {cause}") from None
        self._newest = context
        # For programs on this machine, which know the server by this and not by a name.
        self.pem = leaf.public_bytes(Encoding.PEM).decode()
