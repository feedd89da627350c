"""Looks at what is in Valkey, and puts it back: a dump that any version of Valkey or Redis can load."""

from workmem_server.core.conversation import Address, Conversation
from workmem_server.stores.valkey.layout import namespace_key, partition_of, partition_prefixes


def conversation_key(conversation_id, namespace="default"):
    prefix = partition_prefixes("workmem")[partition_of(Conversation(Address(namespace, conversation_id)))]
    return prefix + namespace_key(namespace) + b":c:" + conversation_id.encode()


def dump(node):
    """Each key's type and values, as lists of bytes. TTLs are left out."""
    reads = {
        b"string": lambda key: [node.command("GET", key)],
        b"hash": lambda key: [part for pair in sorted(node.client.hgetall(key).items()) for part in pair],
        b"zset": lambda key: node.command("ZRANGE", key, 0, -1, "WITHSCORES"),
        b"stream": lambda key: [[row[0], *row[1]] for row in node.command("XRANGE", key, "-", "+")],
    }
    kinds = {key: node.command("TYPE", key) for key in sorted(node.client.keys())}
    return {key: (kind, reads[kind](key)) for key, kind in kinds.items()}


def load(node, keys, ttl=86_400):
    for key, (kind, values) in keys.items():
        if kind == b"stream":
            for row in values:
                node.command("XADD", key, *row)
        elif kind == b"zset":
            node.command("ZADD", key, *reversed(values))
        else:
            node.command("SET" if kind == b"string" else "HSET", key, *values)
        node.command("EXPIRE", key, ttl)
