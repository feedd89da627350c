"""Sends each script to the primary that holds its partition, and follows failovers and reshardings.

A script is sent again only if the server has said that it did not run it.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from redis import exceptions

from workmem_server.core.errors import Failure, store_full, unavailable
from workmem_server.stores.valkey.layout import PARTITIONS, slot, tags
from workmem_server.stores.valkey.link import Command, Link, LinkError
from workmem_server.stores.valkey.scripts import Script
from workmem_server.stores.valkey.url import Endpoint, StoreUrl

log = logging.getLogger(__name__)
T = TypeVar("T")

# WAIT holds up all that follows it on a connection, and so does a subscription.
MAIN, WAITING, LISTENING, SENTINEL = range(4)
# How long a call waits out a slot that is moving or a primary that is changing.
_PATIENCE = 1.0
_RECONNECT_PAUSE = 0.1
_ELSEWHERE = (
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
)
_REFUSED = ("BUSY", "MISCONF", "NOREPLICAS")
CONNECTION_ERRORS = (exceptions.RedisError, OSError, LinkError)


class Router:
    def __init__(self, url: StoreUrl, prefixes: list[bytes], timeout: float, wait_replicas: int) -> None:
        self.url = url
        self.prefixes = prefixes
        self.owners = [url.seeds[0]] * PARTITIONS
        # The partitions that one script may span.
        self.groups = [[p] for p in range(PARTITIONS)] if url.mode == "cluster" else [[*range(PARTITIONS)]]
        # Rises whenever a partition may have come to be served by another process.
        self.epoch = 0
        # The partitions that the last survey could not reach.
        self.away: set[int] = set()
        self.on_push: Callable[[list[bytes]], None] | None = None
        self.wait_replicas = wait_replicas
        self._timeout = timeout
        self._links: dict[tuple[Endpoint, int], Link] = {}
        self._connecting: dict[tuple[Endpoint, int], asyncio.Task[Link]] = {}
        self._guides = list(url.seeds)
        self._locating: asyncio.Task[None] | None = None
        self._closed = False

    async def run(
        self,
        script: Script,
        partitions: Iterable[int],
        *arguments: bytes | str | int,
        writes: bool = False,
        replicate: bool = False,
    ) -> Any:
        """`partitions` are of one group. With `replicate`, a reply that begins with 0 waits for replicas."""
        keys = [self.prefixes[partition := each] for each in partitions]
        lane = WAITING if replicate and self.wait_replicas else MAIN
        command: Command = (b"EVALSHA", script.sha, len(keys), *keys, *arguments)
        deadline = time.monotonic() + _PATIENCE
        while True:
            link = self._links.get((self.owners[partition], lane))
            if link is None or link.broken:
                link = await self._reach(partition, lane)
            try:
                reply = await link.send(command)
                if lane == WAITING and reply[0] == 0:
                    await self._replicated(link)
                return reply
            except exceptions.NoScriptError:
                command = (b"EVAL", script.source, *command[2:])
            except exceptions.OutOfMemoryError:
                raise store_full("maxmemory") from None
            except _ELSEWHERE as error:
                # ASK is waited out too: a script must not run while its keys are on two nodes.
                if time.monotonic() > deadline:
                    if self.url.mode == "standalone":
                        # A hosted service fails over by pointing the same name at another server.
                        link.abort("the server has become a replica")
                    raise _away("no primary takes the command") from error
                self.locate_soon()
                if not isinstance(error, exceptions.MovedError) or not self._follow(partition, error):
                    await asyncio.sleep(0.05)
            except LinkError as error:
                self.locate_soon()
                raise _away("the connection was lost", may_have_applied=writes) from error
            except exceptions.ResponseError as error:
                refused = str(error).startswith(_REFUSED)
                if not refused:
                    log.error("Valkey failed a script: %s", error)
                raise _away(str(error), may_have_applied=writes and not refused) from None

    async def run_everywhere(self, script: Script, *arguments: bytes | str | int) -> list[Any]:
        """For a script that answers for each partition it is given: the answers of all, in order."""
        replies = await asyncio.gather(*(self.run(script, group, *arguments) for group in self.groups))
        return [answer for reply in replies for answer in reply]

    async def gather_reachable(
        self, ask: Callable[[list[int]], Awaitable[T]], groups: list[list[int]]
    ) -> list[T]:
        """The answers of the groups that give one, so that a shard that is away holds up no other."""
        # With everything away there is no answer to give, and the caller should hear why.
        if len(self.away) < PARTITIONS:
            groups = [group for group in groups if group[0] not in self.away]
        results = await asyncio.gather(*map(ask, groups), return_exceptions=True)
        answers = [result for result in results if not isinstance(result, BaseException)]
        for result in results:
            if isinstance(result, BaseException) and not (answers and isinstance(result, Failure)):
                raise result
        return answers

    async def _replicated(self, link: Link) -> None:
        try:
            if await link.replicated(self.wait_replicas, int(self._timeout * 1000 / 3) + 1):
                return
        except exceptions.ResponseError as error:
            raise _away(str(error), may_have_applied=True) from None
        message = (
            f"fewer than {self.wait_replicas} Valkey replicas confirmed the write in time (wait_replicas)"
        )
        raise unavailable(message, may_have_applied=True)

    async def _reach(self, partition: int, lane: int) -> Link:
        try:
            link = await self.link(self.owners[partition], lane)
        except CONNECTION_ERRORS as error:
            self.locate_soon()
            raise _away("it cannot be reached") from error
        if link.broken:
            raise _away("the connection was closed")
        return link

    async def link(self, endpoint: Endpoint, lane: int = MAIN) -> Link:
        """Callers share one attempt to connect, and for a moment its failure too."""
        key = (endpoint, lane)
        link = self._links.get(key)
        if link is not None and not link.broken:
            return link
        if self._closed:
            raise LinkError("the store is closed")
        if key not in self._connecting:
            task = self._connecting[key] = asyncio.create_task(self._connect(endpoint, lane))
            task.add_done_callback(lambda _: self._attempted(key, task))
        return await asyncio.shield(self._connecting[key])

    def _attempted(self, key: tuple[Endpoint, int], task: asyncio.Task[Link]) -> None:
        if task.cancelled() or task.exception() is None:
            del self._connecting[key]
        else:
            task.get_loop().call_later(_RECONNECT_PAUSE, self._connecting.pop, key)

    async def _connect(self, endpoint: Endpoint, lane: int) -> Link:
        options = self.url.sentinel_options if lane == SENTINEL else self.url.options
        on_push = self.on_push if lane == LISTENING else None
        link = await Link.connect(endpoint, self.url.tls, options, self._timeout, on_push)
        self._links[endpoint, lane] = link
        self.epoch += lane == MAIN
        return link

    def _follow(self, partition: int, moved: exceptions.MovedError) -> bool:
        old = self.owners[partition]
        self.owners[partition] = Endpoint(moved.host or old.host, moved.port)
        self.epoch += 1
        return self.owners[partition] != old

    def locate_soon(self) -> None:
        if (
            self.url.mode == "standalone"
            or self._closed
            or not (self._locating is None or self._locating.done())
        ):
            return

        async def attempt() -> None:
            try:
                await self.locate()
            except CONNECTION_ERRORS as error:
                log.debug("Could not learn where the primaries are: %s", describe(error))
            await asyncio.sleep(_RECONNECT_PAUSE)

        self._locating = asyncio.create_task(attempt())

    async def locate(self) -> None:
        """Ask the first sentinel or node that answers who holds each partition."""
        if self.url.mode == "standalone":
            return
        ask = self._ask_sentinel if self.url.mode == "sentinel" else self._ask_cluster
        if self.away:
            # The last one asked may itself be cut off, and would go on naming the old primary.
            self._guides.append(self._guides.pop(0))
        *others, last = self._guides
        for guide in (*others, last):
            try:
                owners = await ask(guide)
                break
            except CONNECTION_ERRORS:
                self._guides.remove(guide)
                self._guides.append(guide)
                if guide == last:
                    raise
        if owners != self.owners:
            self.epoch += 1
            self.owners = owners
            for (endpoint, lane), link in self._links.items():
                if lane != SENTINEL and endpoint not in owners:
                    link.abort("the node is no longer a primary")

    async def _ask_sentinel(self, guide: Endpoint) -> list[Endpoint]:
        link = await self.link(guide, SENTINEL)
        reply = await link.send(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.url.service))
        if not reply:
            raise LinkError("the sentinel does not know the service that the URL names")
        return [Endpoint(reply[0].decode(), int(reply[1]))] * PARTITIONS

    async def _ask_cluster(self, guide: Endpoint) -> list[Endpoint]:
        link = await self.link(guide)
        ranges = await link.send(("CLUSTER", "SLOTS"))
        if not ranges:
            raise LinkError("the cluster has no slots assigned")
        owners, slots, known = list(self.owners), [slot(tag) for tag in tags()], []
        for first, last, *nodes in ranges:
            # A node that has no address of its own to give is reached as the one that was asked.
            endpoints = [
                Endpoint((host or b"").decode().strip("?") or guide.host, port) for host, port, *_ in nodes
            ]
            known += endpoints
            owners = [
                endpoints[0] if first <= s <= last else old for s, old in zip(slots, owners, strict=True)
            ]
        kept = [each for each in self._guides if each in known]
        self._guides = list(dict.fromkeys([*kept, *known, *self.url.seeds]))
        return owners

    def drop_lane(self, lane: int) -> None:
        for (_, each), link in self._links.items():
            if each == lane:
                link.abort("the connection is no longer needed")

    async def close(self) -> None:
        self._closed = True
        tasks = [*self._connecting.values(), *filter(None, [self._locating])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(link.close() for link in self._links.values()))


def describe(error: BaseException) -> str:
    """For the operator. Callers are told less, since this may name hosts."""
    if isinstance(error, Failure) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, TimeoutError):
        return "no reply in time"
    # A server that does not know AUTH quotes its arguments back.
    return str(error).partition(", with args beginning")[0]


def _away(why: str, *, may_have_applied: bool = False) -> Failure:
    return unavailable(f"the store is unavailable: {why}", may_have_applied=may_have_applied)
