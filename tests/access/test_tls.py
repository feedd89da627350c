"""TLS and mutual TLS on both ports, with certificates from real authorities of the test's own."""

import gc
import ipaddress
import shutil
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import workmem
from tests.support.fetch import fetch
from workmem_server.core.errors import StartupError

PEM = serialization.Encoding.PEM


@pytest.fixture
def store():
    return {}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder, issued, now = tmp_path_factory.mktemp("pki"), {}, datetime.now(UTC)

    def issue(name, issuer=None, days=1):
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer_name, issuer_key = issued.get(issuer, (subject, key))
        certificate = (
            x509.CertificateBuilder(
                issuer_name,
                subject,
                key.public_key(),
                x509.random_serial_number(),
                now - timedelta(9),
                now + timedelta(days),
            )
            .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
            .add_extension(
                x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
                critical=False,
            )
            .sign(issuer_key, hashes.SHA256())
        )
        issued[name] = subject, key
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(PEM))
        for suffix, encryption in (
            ("key", serialization.NoEncryption()),
            ("locked", serialization.BestAvailableEncryption(b"password")),
        ):
            (folder / f"{name}.{suffix}").write_bytes(
                key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)
            )

    issue("ca"), issue("other-ca")
    (
        issue("server", "ca"),
        issue("agent", "ca"),
        issue("expired", "ca", days=-1),
        issue("stranger", "other-ca"),
    )
    (folder / "server.der").write_bytes(ssl.PEM_cert_to_DER_cert((folder / "server.pem").read_text()))
    for name in ("ca.pem", "server.pem", "server.key"):
        (folder / f"windows-{name}").write_bytes(
            (folder / name).read_text().replace("\n", "\r\n").encode("utf-8-sig")
        )
    return folder


def grpc_answers(server, pki, ca="ca", client=None, timeout=30):
    own = {"cert": pki / f"{client}.pem", "key": pki / f"{client}.key"} if client else {}
    tls = workmem.TLS(ca=pki / f"{ca}.pem", **own) if ca else None
    with workmem.Client(server.target, "k", tls=tls, timeout=timeout) as connection:
        try:
            return connection.conversation("c").add("x").content == "x"
        except workmem.UnavailableError:
            return False


def http_answers(server, pki, ca="ca", client=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        context.load_verify_locations(pki / f"{ca}.pem")
    if client:
        context.load_cert_chain(pki / f"{client}.pem", pki / f"{client}.key")
    url = server.http_url if ca else server.http_url.replace("https:", "http:")
    try:
        return fetch(f"{url}/metrics", "k", context)[0] == 200
    except OSError:
        return False


@pytest.fixture
def secured(serve, pki):
    def start(**files):
        files = {"tls_cert": "server.pem", "tls_key": "server.key"} | files
        return serve(
            api_key="a=k", http="127.0.0.1:0", **{name: file and pki / file for name, file in files.items()}
        )

    return start


def test_tls(secured, pki):
    server = secured()
    assert grpc_answers(server, pki) and http_answers(server, pki)
    for ca in (None, "other-ca"):
        assert not grpc_answers(server, pki, ca, timeout=0.3) and not http_answers(server, pki, ca)


def test_mutual_tls_admits_only_valid_certificates_and_still_needs_the_key(secured, pki):
    server = secured(tls_client_ca="ca.pem")
    assert grpc_answers(server, pki, client="agent") and http_answers(server, pki, client="agent")
    for client in (None, "stranger", "expired"):
        assert not grpc_answers(server, pki, client=client, timeout=0.3), client
        assert not http_answers(server, pki, client=client), client
    tls = workmem.TLS(ca=pki / "ca.pem", cert=pki / "agent.pem", key=pki / "agent.key")
    with workmem.Client(server.target, tls=tls, timeout=30) as keyless, pytest.raises(workmem.AuthError):
        keyless.conversations()


def test_renewed_files_are_used_without_a_restart_and_bad_ones_are_not(serve, pki, tmp_path, caplog):
    def install(**files):
        for setting, name in files.items():
            shutil.copyfile(pki / name, tmp_path / setting)
        return {setting: tmp_path / setting for setting in files}

    def answers(ca, client, timeout=30):
        return {grpc_answers(server, pki, ca, client, timeout), http_answers(server, pki, ca, client)}

    files = install(tls_cert="server.pem", tls_key="server.key", tls_client_ca="ca.pem")
    server = serve(api_key="a=k", http="127.0.0.1:0", reload_interval=1e-6, **files)
    # gRPC holds its callback by a bare pointer.
    gc.collect()
    install(tls_cert="stranger.pem")
    assert answers("ca", "agent") == answers("ca", "agent") == {True}
    assert caplog.text.count("tls_key: is not the key of") == 2
    (tmp_path / "tls_key").unlink()
    assert answers("ca", "agent") == {True}

    tls = workmem.TLS(ca=pki / "ca.pem", cert=pki / "agent.pem", key=pki / "agent.key")
    with workmem.Client(server.target, "k", tls=tls, timeout=30) as earlier:
        assert earlier.health()
        install(tls_key="stranger.key", tls_client_ca="other-ca.pem")
        assert answers("other-ca", "stranger") == {True}
        for ca, client in ("ca", "stranger"), ("other-ca", "agent"), ("other-ca", None):
            assert answers(ca, client, timeout=0.3) == {False}
        assert earlier.conversations() == ["c"]


def test_files_saved_on_windows_work(secured, pki):
    server = secured(
        tls_cert="windows-server.pem", tls_key="windows-server.key", tls_client_ca="windows-ca.pem"
    )
    assert grpc_answers(server, pki, client="agent") and http_answers(server, pki, client="agent")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tls_key": None}, "needs both tls_cert and tls_key"),
        ({"tls_cert": None, "tls_key": None, "tls_client_ca": "ca.pem"}, "needs both tls_cert and tls_key"),
        ({"tls_cert": "absent.pem"}, "tls_cert: .* cannot be read"),
        ({"tls_cert": "server.der"}, "tls_cert: .* is not in PEM format"),
        ({"tls_cert": "server.key"}, "tls_cert: .* holds no certificate"),
        ({"tls_key": "server.pem"}, "tls_key: .* holds no private key"),
        ({"tls_key": "agent.key"}, "tls_key: is not the key of"),
        ({"tls_key": "server.locked"}, "tls_key: is encrypted"),
        ({"tls_client_ca": "ca.key"}, "tls_client_ca: .* holds no certificate"),
    ],
)
def test_bad_files_stop_start_up_with_the_cause(secured, files, message):
    with pytest.raises(StartupError, match=message):
        secured(**files)


def test_a_private_key_given_in_place_of_its_path_is_not_shown(serve, pki):
    with pytest.raises(StartupError, match=r"^tls_key: must be the path of a file, not its contents$"):
        serve(tls_cert=pki / "server.pem", tls_key=(pki / "server.key").read_text())
