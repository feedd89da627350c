"""What a tool call's note holds, whatever the call held."""

import dataclasses
import itertools
import json
from collections import namedtuple
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import quote

import pydantic
import pytest

from workmem import AutoMemory

SECRET = "hunter2-9x"


@pytest.fixture
def note(view):
    def make(arguments, result=None, **options):
        auto = AutoMemory(view, **options)
        assert auto.wrap_tool_call("tool", arguments, result) is result
        assert auto.flush(30) and auto.stored == 1
        return view.recent(1)[0]

    return make


@dataclasses.dataclass(slots=True)
class Login:
    user: str
    password: str


class Account(pydantic.BaseModel):
    api_key: str
    hint: pydantic.SecretStr


def test_secrets_are_masked_wherever_they_are_nested(note):
    for arguments in [
        {"a": [{"b": {"clientSecret": SECRET}}]},
        {"headers": {"X-API-Key": SECRET, b"Authorization": SECRET}},
        {"headers": [("Cookie", SECRET)]},
        {"env": [{"Name": "DB_PASSWORD", "Value": SECRET}]},
        {"argv": ["mysql", "--password", SECRET]},
        {"credentials": {"anything": SECRET}},
        {"login": Login("ann", SECRET)},
        {"account": Account(api_key=SECRET, hint=SECRET)},
        {"pair": namedtuple("Pair", "user token port")("ann", SECRET, 1)},
        {"config": SimpleNamespace(AWS_SECRET_ACCESS_KEY=SECRET)},
        {"url": f"postgres://ann:{SECRET}@db/shop"},
        {"url": f"/orders?page=2&access_token={SECRET}"},
        {"command": f"curl -H 'Authorization: Bearer {SECRET}'"},
        {"command": f"mysql --password {SECRET}"},
        {"body": json.dumps({"nested": json.dumps({"password": f"a {SECRET}"})})},
        {"body": json.dumps({"credentials": {"a": ["}"], "b": SECRET}})},
        {"first": f"it is {SECRET}", "pwd": SECRET},
        {"text": f"use sk-{SECRET}{'a' * 20}"},
        {"text": f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}"},
        {"text": "x" * 480 + f" https://ann:{SECRET}{'y' * 50}@host"},
        json.dumps({"password": SECRET}),
        {"IBAN": SECRET},
        {"dateOfBirth": SECRET},
        {"url": f"/accounts?iban={SECRET}"},
        {"url": f"/geocode?key=hunte{'r2' * 10}"},
        {"STRIPE_KEY": f"hunte{'r2' * 10}"},
        {"command": f"curl -s -u ann:{SECRET} /orders"},
    ]:
        stored = note(arguments, mask=["iban", "date_of_birth"])
        assert SECRET[:5] not in stored.content + str(stored.metadata), arguments
        assert "***" in str(stored.metadata), arguments


def test_a_secret_is_also_masked_where_the_result_or_the_error_repeats_it(note):
    assert note({"token": SECRET}, ValueError(f"{SECRET} is wrong")).content.endswith("*** is wrong")
    assert note({"pin": 4821}, [4821, "is 4821"]).content.endswith('["***", "is ***"]')
    assert note({}, {"refresh_token": SECRET}).content.endswith('{"refresh_token": "***"}')
    long = "".join(map(str, range(2000)))
    assert note({"private_key": long}, f"bad: {long}").content.endswith("…")
    assert "101102103" not in note({"private_key": long}, f"bad: {long}").content


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ('{"iban": "SECRET", "n": 1}', '{"iban": ***, "n": 1}'),
        ('[{"name": "API_KEY", "value": "SECRET"}]', '[{"name": "API_KEY", "value": ***}]'),
        ('{"token": null, "auth": true, "next": null}', '{"token": null, "auth": true, "next": null}'),
        ("curl -H 'Cookie: a=1; sid=SECRET' /orders", "curl -H 'Cookie: ***' /orders"),
        ("sent Authorization: ApiKey SECRET\nHost: shop", "sent Authorization: ***\nHost: shop"),
        ("db:\n  password: two words SECRET\n  user: ann", "db:\n  password: ***\n  user: ann"),
        ("Use password: SECRET and log in", "Use password: *** and log in"),
        ("<a><ws:Password>SECRET</ws:Password></a>", "<a><ws:Password>***</ws:Password></a>"),
        ("usage: login <token> [host]\nor <b>", "usage: login <token> [host]\nor <b>"),
        ("Config(password=b'SECRET', n=1)", "Config(password=***, n=1)"),
        ("{'password' => 'SECRET'}", "{'password' => ***}"),
        ("Command ['db', '--password', 'SECRET'] failed", "Command ['db', '--password', ***] failed"),
    ],
)
def test_a_result_that_is_text_loses_its_secrets_and_nothing_else(note, text, masked):
    assert note({}, text.replace("SECRET", SECRET), mask=["iban"]).content == f"tool() returned {masked}"


def test_a_repeated_secret_is_masked_however_it_was_given_or_is_spelled(note):
    odd = f'{SECRET} "é@'
    for arguments, echo in [
        ({"rows": list(range(999)), "to": "Oslo", "headers": {"Authorization": f"Basic {SECRET}"}}, SECRET),
        ({"password": SECRET.encode()}, SECRET),
        ({"credentials": Login("ann", SECRET)}, SECRET),
        ({"password": odd}, quote(odd)),
        ({"password": odd}, json.dumps(odd)[1:-1]),
    ]:
        assert note(arguments, ValueError(f"refused {echo}")).content.endswith("refused ***"), arguments
    assert SECRET not in note({}, {"message": f"it is now {SECRET}", "password": SECRET}).content


def test_ordinary_arguments_are_left_alone(note):
    arguments = {
        "author": "Ann",
        "max_tokens": 5,
        "shipping": "the bearer of news",
        "passenger": "Bo",
        "key": "task-management-for-teams-2",
        "url": "https://example.com:8443/a?q=1",
        "price": 1.5,
        "issue_key": "SHOP-1042",
        "pass": True,
        "token": None,
        "credit_card_4421486": {"brand": "visa"},
    }
    assert note(arguments).metadata == {"arguments": arguments, "failed": False, "cut": False}


class Endless(Mapping):
    """Larger than any time limit, so copying it must stop early."""

    def __getitem__(self, key):
        return key

    def __iter__(self):
        return itertools.count()

    def __len__(self):
        return 10**18


def test_huge_values_are_cut_without_being_read(note):
    loop = []
    loop += loop, loop
    for huge in "é" * 5_000_000, Endless(), [[0] * 10_000] * 10_000, loop, ["token=" + "a" * 9999] * 10**6:
        stored = note({"data": huge}, huge, max_chars=500)
        assert len(stored.content) <= 500 and " returned " in stored.content
        assert stored.metadata["cut"] and len(json.dumps(stored.metadata, ensure_ascii=False)) < 1000
    assert note({"text": "x" * 9999, "to": "Oslo"}).metadata["arguments"]["to"] == "Oslo"


class Hostile(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def test_what_json_cannot_hold_is_described_and_left_untouched(note):
    rows = (n for n in range(3))
    result = [rows, b"\xff", float("nan"), 10**5000, {1}, {(1, 2): 0}, "\ud83d", Hostile(), object()]
    assert json.loads(note({}, result).content.removeprefix("tool() returned ")) == [
        "<generator>",
        "<1 bytes>",
        "nan",
        "<an integer of 16610 bits>",
        [1],
        {"…": 0},
        "\ufffd",
        "<Hostile>",
        "<object>",
    ]
    assert list(rows) == [0, 1, 2]
    assert note({}, [date(2026, 1, 2), Decimal("1.10")]).content.endswith('["2026-01-02", "1.10"]')
