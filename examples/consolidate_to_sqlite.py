"""Drain the consolidation queue into a long-term store, with no duplicates.

    python examples/consolidate_to_sqlite.py                    # a demonstration, on a server of its own
    python examples/consolidate_to_sqlite.py HOST:PORT --db memories.db [--follow]

The queue delivers at least once and in any order, so the write is an upsert that only a newer revision wins.
"""

import argparse
import json
import os
import sqlite3
from contextlib import closing, suppress

from workmem import Claim, Client, Policy

SCHEMA = """
CREATE TABLE IF NOT EXISTS memories (
    conversation_id TEXT NOT NULL,
    item_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    content NOT NULL,  -- text, a message's JSON, or a blob for a bytes value
    category TEXT,
    importance REAL NOT NULL,
    metadata TEXT NOT NULL,
    created_at TEXT NOT NULL,
    PRIMARY KEY (conversation_id, item_id)
)
"""
UPSERT = """
INSERT INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (conversation_id, item_id) DO UPDATE SET
    revision = excluded.revision, content = excluded.content, category = excluded.category,
    importance = excluded.importance, metadata = excluded.metadata
WHERE excluded.revision > memories.revision
"""


def open_store(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=30)
    db.execute(SCHEMA)
    return db


def save(db: sqlite3.Connection, claim: Claim) -> None:
    item = claim.item
    content = item.value if item.kind == "bytes" else item.content
    if item.message is not None:  # Its text alone would lose who spoke, and any tool calls.
        content = json.dumps(item.message, ensure_ascii=False)
    details = item.category, item.importance, json.dumps(item.metadata), item.created_at.isoformat()
    with db:  # Committed before the handler returns, and so before the entry is acknowledged.
        db.execute(UPSERT, (item.conversation_id, item.id, item.revision, content, *details))


def demonstrate(db: sqlite3.Connection) -> None:
    from workmem_server import ManualClock, embedded

    clock = ManualClock()
    with embedded(clock) as server, Client(server.target) as client:
        chat = client.conversation("c-42", Policy(promote_threshold=0.7))
        chat.add("Prefers the aisle", key="seat", consolidate=True)
        chat.add("Prefers the window", key="seat", consolidate=True)  # A newer revision of the same item.
        chat.add("Allergic to nuts", importance=0.9, ttl=60)  # Handed over when it expires.
        chat.add("Said hello", importance=0.1, ttl=60)  # Forgotten.
        clock.advance(61)

        # A consumer saves its claims, and dies before it can acknowledge them.
        for claim in client.claim(lease=30):
            save(db, claim)
        clock.advance(31)

        print(client.consolidate(lambda claim: save(db, claim)), "entries were delivered a second time")
        for (content,) in db.execute("SELECT content FROM memories ORDER BY content"):
            print("remembered:", content)


def main() -> None:
    parser = argparse.ArgumentParser(description="Drain the consolidation queue into SQLite.")
    parser.add_argument("target", nargs="?", help="the server; its key is read from WORKMEM_API_KEY")
    parser.add_argument("--db", help="the file to write (default: memories.db)")
    parser.add_argument("--follow", action="store_true", help="keep waiting for entries, until Ctrl-C")
    options = parser.parse_args()
    if options.target is None:
        if options.db or options.follow:
            parser.error("--db and --follow need a server: give its HOST:PORT")
        with closing(open_store(":memory:")) as db:
            return demonstrate(db)
    with (
        closing(open_store(options.db or "memories.db")) as db,
        Client(options.target, os.environ.get("WORKMEM_API_KEY") or None) as client,
        suppress(KeyboardInterrupt),
    ):
        print(client.consolidate(lambda claim: save(db, claim), follow=options.follow), "entries saved")


if __name__ == "__main__":
    main()
