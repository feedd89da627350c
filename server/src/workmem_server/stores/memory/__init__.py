"""The default store: one process, sharded dicts, and nothing left after a restart."""

from workmem_server.stores.memory.store import MemoryStore

__all__ = ["MemoryStore"]
