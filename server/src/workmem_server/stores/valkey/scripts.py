"""The Lua scripts, each put together from its own file and the parts that it shares with others."""

from hashlib import sha1
from importlib.resources import files

from workmem_server.stores.valkey.layout import FORMAT


class Script:
    def __init__(self, *parts: str, when_full: bool = True) -> None:
        # None is marked read-only, so a demoted primary refuses them all and cannot answer with old data.
        lines = ["#!lua flags=allow-oom" if when_full else "#!lua", f"local FORMAT = {FORMAT}"]
        folder = files("workmem_server.stores.valkey") / "lua"
        lines += [(folder / f"{part}.lua").read_text("utf-8") for part in parts]
        self.source = "\n".join(lines).encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


_COMMIT = ("common", "history", "log", "entries", "recount", "commit")
COMMIT = Script(*_COMMIT)
COMMIT_GROWING = Script(*_COMMIT, when_full=False)
FETCH = Script("common", "history", "fetch")
DUE = Script("common", "recount", "due")
SURVEY = Script("common", "survey")
IDENTIFY = Script("identify")
INSPECT = Script("common", "inspect")
EVENTS = Script("common", "log", "events")
QUEUE = Script("common", "entries", "queue")
