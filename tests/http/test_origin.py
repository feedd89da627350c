"""What a server with no keys lets a browser do. test_inspector.py tries the same from real pages."""

import pytest

from tests.http.caller import BASE, bearer, path
from workmem_server import embedded
from workmem_server.api.http.origin import OriginGuard
from workmem_server.core.errors import Failure, StartupError


@pytest.fixture
def store():
    return {}


FOREIGN = [
    *(
        ("Origin", origin)
        for origin in ("http://other.test", "null", "http://127.0.0.1:1", "http://127.0.0.1")
    ),
    *(("Sec-Fetch-Site", site) for site in ("cross-site", "same-site")),
    *(
        ("Host", host)
        for host in (
            "other.test:8080",
            "localhost.other.test",
            "127.0.0.1.other.test",
            "localhost:80@other.test",
            "0.0.0.0:8080",
            "[::ffff:127.0.0.1]",
        )
    ),
]


def test_a_foreign_request_is_refused_and_changes_nothing(http):
    http.store(value="mine")
    for header, value in FOREIGN:
        headers = {header: value}
        for answer in (
            http.store(value="theirs", headers=headers),
            http.send("DELETE", path("s"), headers=headers),
            *(http.get(each, headers) for each in (path("s", "k"), "/metrics", "/inspector/data/events")),
        ):
            assert answer.refusal == (403, "PERMISSION_DENIED", header), value
    assert http.get(path("s", "k")).json["value"] == "mine"


def test_the_servers_own_names_are_let_in(start):
    http = start(http_allowed_hosts="memory.test, Workmem")
    for host in "localhost:9", "LOCALHOST.", "127.0.0.1:8080", "[::1]:8080", "memory.test", "workmem:8080":
        headers = {"Host": host, "Origin": f"https://{host}", "Sec-Fetch-Site": "same-origin"}
        assert http.store(headers=headers).status == 200
    assert http.get("/healthz", {"Host": "balancer.test"}).json == {"status": "SERVING"}


def test_beyond_loopback_an_address_will_do_but_not_a_name():
    guard = OriginGuard((), loopback_only=False)
    guard.check({"Host": "192.0.2.7:8080"})
    with pytest.raises(Failure, match="http_allowed_hosts"):
        guard.check({"Host": "other.test:8080"})


def test_an_allowed_host_is_a_bare_name():
    with pytest.raises(StartupError, match="no scheme, port"), embedded(http_allowed_hosts="http://workmem"):
        pass


def test_with_keys_any_host_name_will_do(start):
    http = start(api_key="eu=eu-secret-0123456")
    assert http.store(headers=bearer("eu-secret-0123456") | {"Host": "memory.test"}).status == 200


def test_no_answer_grants_cors_and_each_has_the_policy(http):
    preflight = {"Origin": "http://other.test", "Access-Control-Request-Method": "POST"}
    for answer in (
        http.send("OPTIONS", BASE, headers=preflight),
        http.get("/"),
        http.store(),
        http.get("/none"),
    ):
        assert not [name for name in answer.headers if name.lower().startswith("access-control")]
        policy = answer.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
