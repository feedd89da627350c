"""TLS and mutual TLS, against a terminating relay."""

from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import workmem
from tests.support.relay import Relay


def self_signed(host):
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)]), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, certificate.public_bytes(pem)


SERVER_KEY, SERVER_CERT = self_signed("workmem.test")
CLIENT_KEY, CLIENT_CERT = self_signed("agent.test")
MUTUAL = {"ca": SERVER_CERT, "cert": CLIENT_CERT, "key": CLIENT_KEY, "server_name": "workmem.test"}


@pytest.fixture
def secured(target):
    credentials = grpc.ssl_server_credentials(
        [(SERVER_KEY, SERVER_CERT)], CLIENT_CERT, require_client_auth=True
    )
    with Relay(target, credentials) as relay:
        yield relay


def test_mutual_tls_takes_paths_and_bytes(dial, secured, tmp_path):
    (tmp_path / "ca.pem").write_bytes(SERVER_CERT)
    (tmp_path / "key.pem").write_bytes(CLIENT_KEY)
    tls = workmem.TLS(**{**MUTUAL, "ca": tmp_path / "ca.pem", "key": str(tmp_path / "key.pem")})
    assert dial(secured.target, tls=tls).conversation("c").add("a").content == "a"


@pytest.mark.parametrize(
    "tls",
    [
        True,
        workmem.TLS(**{**MUTUAL, "server_name": "other.test"}),
        workmem.TLS(**{**MUTUAL, "cert": None, "key": None}),
    ],
    ids=["unknown issuer", "wrong name", "no certificate"],
)
def test_nothing_gets_through_a_failed_handshake(secured, tls):
    with (
        workmem.Client(secured.target, tls=tls, timeout=0.15) as client,
        pytest.raises(workmem.UnavailableError),
    ):
        client.health()
    assert secured.calls == []


def test_bad_settings_are_named_and_the_key_is_not_shown(tmp_path):
    with pytest.raises(workmem.InvalidArgumentError, match=r"tls\.ca cannot be read"):
        workmem.Client(tls=workmem.TLS(ca=tmp_path / "absent.pem"))
    with pytest.raises(workmem.InvalidArgumentError, match=r"tls\.ca is not in PEM"):
        workmem.Client(tls=workmem.TLS(ca=b"\x30\x82"))
    with pytest.raises(workmem.InvalidArgumentError, match="both cert and key"):
        workmem.TLS(cert=CLIENT_CERT)
    assert "PRIVATE" not in repr(workmem.TLS(**MUTUAL))
