"""The OpenAPI description of every route but the inspector's."""

from typing import Any

import workmem_server
from workmem_server.api.http.rest import BASE
from workmem_server.core.errors import Reason
from workmem_server.core.item import Lane, Payload

Node = dict[str, Any]

_REFUSALS = {
    400: "Bad input. `field` and `message` say what.",
    401: "The API key is missing or wrong.",
    403: "The key is read-only or for another namespace; or, with no keys, the origin or host is foreign.",
    404: "No item has this key.",
    408: "The body stopped arriving.",
    409: "The key belongs to a message.",
    413: "The request or the item is too large. `metadata.limit` names the setting.",
    415: "The body is not uncompressed application/json.",
    429: "The conversation or the namespace is at a cap. `metadata.limit` names the setting.",
    500: "A fault in the server, which has logged it.",
    503: "The store is away, or the server is stopping. See `metadata.may_have_applied`.",
    507: "The store is full. Reads and deletes go on.",
}
_ANY_CALL = (400, 401, 403, 500, 503)
_WRITE = (*_ANY_CALL, 408, 409, 413, 415, 429, 507)


def _typed(kind: str | list[str], description: str, **more: Any) -> Node:
    return {"type": kind, "description": description, **more}


def _object(required: Node, optional: Node | None = None, **more: Any) -> Node:
    return {"type": "object", "required": list(required), "properties": required | (optional or {}), **more}


def _json(schema: str) -> Node:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}


_SESSION_ID = _typed("string", "A conversation's id: any text of 1 to 256 bytes.", minLength=1, maxLength=256)
_KEY = _typed("string", "Any text of 1 to 1,024 bytes.", minLength=1, maxLength=1024)
_VALUE = {"description": "Any JSON. Integers, floats and key order come back as they went in."}
_OPTIONS = {
    "ttl_seconds": {
        "description": "The lifetime from this write. By default the policy's; an update keeps the item's.",
        "oneOf": [{"type": "number", "exclusiveMinimum": 0}, {"const": "never"}, {"type": "null"}],
    },
    "importance": _typed(["number", "null"], "0.5 by default; an update keeps it.", minimum=0, maximum=1),
}
_SCHEMAS = {
    "Store": _object(
        {"session_id": _SESSION_ID, "key": _KEY, "value": _VALUE}, _OPTIONS, additionalProperties=False
    ),
    "Update": _object(
        {"key": _KEY, "value": _VALUE},
        _OPTIONS | {"session_id": _typed(["string", "null"], "If given, the one in the path.")},
        additionalProperties=False,
    ),
    "Item": _object(
        {
            "session_id": _SESSION_ID,
            "key": _typed("string", "The item's key."),
            "value": _VALUE,
            "kind": _typed(
                "string",
                "What `value` is. REST writes json. Bytes are in base64. Omitted, with a null value, "
                "answers a repeated Idempotency-Key whose item has since changed or gone.",
                enum=[kind.name.lower() for kind in Payload],
            ),
            "id": _typed("string", "Opaque. It stays when the value is replaced."),
            "sequence": _typed("integer", "The item's position in the conversation.", format="int64"),
            "revision": _typed("integer", "Of the item's last write.", format="int64"),
            "lane": _typed("string", "REST writes notes.", enum=[lane.name.lower() for lane in Lane]),
            "category": _typed(["string", "null"], "As its writer gave it."),
            "source": _typed("string", 'As its writer gave it, or "unknown".'),
            "importance": _typed("number", "0 to 1."),
            "attention": _typed("number", "The importance, decayed since the last access."),
            "tokens": _typed("integer", "The item's size in a prompt."),
            "metadata": _typed("object", "As its writer gave it."),
            "created_at": _typed("string", "When the key was first written.", format="date-time"),
            "accessed_at": _typed("string", "The last write or access.", format="date-time"),
            "expires_at": _typed(["string", "null"], "Null if it has no deadline.", format="date-time"),
        }
    ),
    "Keys": _object({"keys": _typed("array", "All of them, oldest first.", items={"type": "string"})}),
    "Cleared": _object({"cleared": _typed("integer", "How many items went.")}),
    "Health": _object({"status": {"type": "string", "enum": ["SERVING", "NOT_SERVING"]}}),
    "Error": _object(
        {
            "error": _object(
                {
                    "reason": _typed(
                        "string", "Stable: match on this.", enum=[each.value for each in Reason]
                    ),
                    "message": _typed("string", "For people."),
                    "field": _typed(["string", "null"], "The field, parameter or header at fault."),
                    "metadata": _typed(
                        "object", "Such as limit and maximum.", additionalProperties={"type": "string"}
                    ),
                }
            )
        }
    ),
}


def _parameter(name: str, place: str, schema: Node, required: bool = False) -> Node:
    return {"name": name, "in": place, "required": required, "schema": schema}


_IN_SESSION = _parameter("session_id", "path", _SESSION_ID, required=True)
_PEEK = _parameter("peek", "query", _typed("boolean", "Leave attention and a sliding TTL alone."))
_NAMESPACE = _parameter(
    "workmem-namespace", "header", _typed("string", 'Percent-encoded. By default the key\'s, or "default".')
)
_ONCE = _parameter(
    "Idempotency-Key", "header", _typed("string", "A repeat within 60 s changes nothing.", maxLength=128)
)


def _refusals(statuses: tuple[int, ...]) -> Node:
    return {
        str(each): {"description": _REFUSALS[each], "content": _json("Error")} for each in sorted(statuses)
    }


def _operation(
    name: str, summary: str, answer: str, refusals: tuple[int, ...], *parameters: Node, body: str = ""
) -> Node:
    return {
        "operationId": name,
        "summary": summary,
        "parameters": [*parameters, _NAMESPACE],
        **({"requestBody": {"required": True, "content": _json(body)}} if body else {}),
        "responses": {"200": {"description": "Done.", "content": _json(answer)}, **_refusals(refusals)},
    }


def _public(name: str, summary: str, responses: Node) -> Node:
    return {"get": {"operationId": name, "summary": summary, "security": [], "responses": responses}}


def describe() -> Node:
    read, by_key = (*_ANY_CALL, 404), "Read an item, which is an access"
    in_path, in_query = (_parameter("key", place, _KEY, required=True) for place in ("path", "query"))
    store = _operation("store", "Store a value under a key, new or not", "Item", _WRITE, _ONCE, body="Store")
    update = _operation(
        "update", "Change an existing key's value", "Item", (*_WRITE, 404), _IN_SESSION, _ONCE, body="Update"
    )
    paths = {
        BASE: {"post": store},
        BASE + "/{session_id}": {
            "get": _operation(
                "getByQuery", f'{by_key}; also for the key "keys"', "Item", read, _IN_SESSION, in_query, _PEEK
            ),
            "put": update,
            "delete": _operation("clear", "Clear the conversation", "Cleared", _ANY_CALL, _IN_SESSION, _ONCE),
        },
        BASE + "/{session_id}/keys": {
            "get": _operation("listKeys", "List the conversation's keys", "Keys", _ANY_CALL, _IN_SESSION)
        },
        BASE + "/{session_id}/{key}": {
            "get": _operation("get", by_key, "Item", read, _IN_SESSION, in_path, _PEEK)
        },
        "/metrics": {
            "get": {
                "operationId": "metrics",
                "summary": "Read the server's metrics, with any valid key",
                "responses": {
                    "200": {"description": "Prometheus text.", "content": {"text/plain": {}}},
                    **_refusals(_ANY_CALL),
                },
            }
        },
        "/healthz": _public(
            "health",
            "Check that the server can serve",
            {
                "200": {"description": "It can.", "content": _json("Health")},
                "503": {"description": "The store is away, or it is stopping.", "content": _json("Health")},
            },
        ),
        "/openapi.json": _public(
            "describe",
            "Read this description",
            {"200": {"description": "OpenAPI 3.1.", "content": {"application/json": {}}}},
        ),
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "workmem",
            "version": workmem_server.__version__,
            "description": "Keyed values in an agent's working memory. A session is a conversation.",
        },
        # A server that has no keys asks for none.
        "security": [{"apiKey": []}, {}],
        "paths": paths,
        "components": {
            "schemas": _SCHEMAS,
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }
