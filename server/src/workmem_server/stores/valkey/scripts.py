"""The Lua scripts. A line `-- include NAME` stands for the whole of lua/NAME.lua.

Valkey builds each function of a script anew on each run. So a part is included in the branch that needs it.
"""

import re
from hashlib import sha1
from importlib.resources import files

from workmem_server.stores.valkey.layout import FORMAT


def _text(name: str) -> str:
    text = (files("workmem_server.stores.valkey") / "lua" / f"{name}.lua").read_text("utf-8")
    return re.sub(r"(?m)^ *-- include (\w+)$", lambda line: _text(line[1]), text)


class Script:
    def __init__(self, name: str, *, when_full: bool = True) -> None:
        # None is marked read-only, so a demoted primary refuses them all and cannot answer with old data.
        first = "#!lua flags=allow-oom" if when_full else "#!lua"
        self.source = f"{first}\nlocal FORMAT = {FORMAT}\n{_text(name)}".encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


COMMIT = Script("commit")
COMMIT_GROWING = Script("commit", when_full=False)
FETCH = Script("fetch")
DUE = Script("due")
SURVEY = Script("survey")
IDENTIFY = Script("identify")
INSPECT = Script("inspect")
EVENTS = Script("events")
QUEUE = Script("queue")
