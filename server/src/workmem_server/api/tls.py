"""TLS and mutual TLS: the same three files for the gRPC port and the HTTP port."""

import ssl
from pathlib import Path
from typing import NoReturn

import grpc

from workmem_server.core.errors import StartupError
from workmem_server.settings import Settings


def ssl_context(settings: Settings) -> ssl.SSLContext | None:
    """For the HTTP port; None without TLS. Raises a StartupError that says what is wrong with the files."""
    if settings.tls_cert is None or settings.tls_key is None:
        if settings.tls_cert or settings.tls_key or settings.tls_client_ca:
            raise StartupError("TLS needs both tls_cert and tls_key")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _check_certificates("tls_cert", settings.tls_cert, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    if b"PRIVATE KEY-----" not in _read("tls_key", settings.tls_key):
        raise StartupError(f"tls_key: {settings.tls_key} holds no private key")
    try:
        context.load_cert_chain(
            Path(settings.tls_cert).expanduser(), Path(settings.tls_key).expanduser(), _refuse_password
        )
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED", "KEY_TYPE_MISMATCH"):
            raise StartupError("tls_key: is not the key of the first certificate in tls_cert") from None
        raise StartupError(f"tls_cert and tls_key: cannot be used: {error.reason or 'damaged PEM'}") from None
    if settings.tls_client_ca:
        _check_certificates("tls_client_ca", settings.tls_client_ca, context)
        context.verify_mode = ssl.CERT_REQUIRED
        # gRPC trusts an intermediate authority that is listed without its root, so HTTP must too.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def grpc_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    """None without TLS."""
    # gRPC would take bad files in silence, and then fail every handshake.
    if ssl_context(settings) is None:
        return None
    assert settings.tls_cert and settings.tls_key
    pair = (_read("tls_key", settings.tls_key), _read("tls_cert", settings.tls_cert))
    authority = _read("tls_client_ca", settings.tls_client_ca) if settings.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=authority is not None)


def _check_certificates(setting: str, path: str, into: ssl.SSLContext) -> None:
    try:
        into.load_verify_locations(cadata=_read(setting, path).decode("ascii", "ignore"))
    except ssl.SSLError:
        raise StartupError(f"{setting}: {path} holds no certificate, or a damaged one") from None


def _read(setting: str, path: str) -> bytes:
    if "-----BEGIN" in path:
        raise StartupError(f"{setting}: must be the path of a file, not its contents")
    try:
        pem = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise StartupError(f"{setting}: {path} cannot be read: {error.strerror}") from None
    if b"-----BEGIN" not in pem:
        raise StartupError(f"{setting}: {path} is not in PEM format, saved as ASCII or UTF-8")
    return pem.removeprefix(b"\xef\xbb\xbf")


def _refuse_password() -> NoReturn:
    """Without this, OpenSSL would wait for one on the terminal."""
    raise StartupError("tls_key: is encrypted; give it without a password")
