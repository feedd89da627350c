"""The store on Valkey or Redis, shared by any number of replicas."""

from workmem_server.stores.valkey.store import ValkeyStore

__all__ = ["ValkeyStore"]
