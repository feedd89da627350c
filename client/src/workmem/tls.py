"""How a client checks the server, and proves itself to it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import grpc

from workmem._arguments import wrong_type
from workmem.errors import invalid

Pem: TypeAlias = str | os.PathLike[str] | bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class TLS:
    """TLS settings. Each of `ca`, `cert` and `key` is a path or PEM bytes.

    `ca` replaces the default roots. `cert` and `key` go together, for mutual TLS. `server_name` is
    the name to expect in the server's certificate, if it is not the target's host.
    """

    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise invalid("tls", "needs both cert and key, or neither")

    def credentials(self) -> grpc.ChannelCredentials:
        """Read the files, and return what a gRPC channel takes."""
        return grpc.ssl_channel_credentials(
            _read("tls.ca", self.ca), _read("tls.key", self.key), _read("tls.cert", self.cert)
        )


def _read(name: str, source: Pem | None) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, bytes):
        pem = source
    elif isinstance(source, str) and "-----BEGIN" in source:
        pem = source.encode()
    elif isinstance(source, str | os.PathLike):
        try:
            pem = Path(source).expanduser().read_bytes()
        except (OSError, ValueError) as error:
            raise invalid(name, f"cannot be read: {error}") from None
    else:
        raise wrong_type(name, "a path or PEM bytes", source)
    if b"-----BEGIN" not in pem:
        raise invalid(name, "is not in PEM format")
    return pem
