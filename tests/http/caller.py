"""An HTTP client that sends paths and headers as given, and checks each answer against /openapi.json."""

import json
import re
import socket
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from functools import cache
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

from jsonschema import Draft202012Validator

from workmem_server.api.http.openapi import describe

BASE = "/api/memory/v1/short-term"
DESCRIPTION = describe()


def path(*segments):
    return "/".join([BASE, *(quote(segment, safe="") for segment in segments)])


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@dataclass
class Answer:
    status: int
    headers: Message
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def refusal(self):
        error = self.json["error"]
        return self.status, error["reason"], error["field"]


@cache
def _validator(reference):
    schema = {"$ref": reference, "components": DESCRIPTION["components"]}
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


def _conform(content, data):
    _validator(content["application/json"]["schema"]["$ref"]).validate(json.loads(data))


def _operation(method, target):
    for template, operations in DESCRIPTION["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]*", template), target.partition("?")[0]):
            return operations.get(method.lower())
    return None


class Caller:
    def __init__(self, server):
        self.server = server
        self.address = urlsplit(server.http_url).hostname, urlsplit(server.http_url).port

    def connection(self):
        return HTTPConnection(*self.address, timeout=30)

    def socket(self):
        return socket.create_connection(self.address, timeout=30)

    def send(self, method, target, body=None, headers=None):
        """A dict goes as JSON, and anything else as it is."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = ({} if body is None else {"Content-Type": "application/json"}) | (headers or {})
        with closing(self.connection()) as connection:
            connection.request(
                method, target, data, {name: value for name, value in headers.items() if value}
            )
            response = connection.getresponse()
            answer = Answer(response.status, response.headers, response.read())
        if operation := _operation(method, target):
            content = operation["responses"][str(answer.status)]["content"]
            if content[answer.headers.get_content_type()]:
                _conform(content, answer.data)
            if answer.status == 200 and isinstance(body, dict):
                _conform(operation["requestBody"]["content"], data)
        return answer

    def get(self, target, headers=None):
        return self.send("GET", target, headers=headers)

    def store(self, key="k", value=1, session_id="s", headers=None, **more):
        return self.send(
            "POST", BASE, {"session_id": session_id, "key": key, "value": value, **more}, headers
        )
