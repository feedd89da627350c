"""Refuses a Valkey on which the store could not keep its promises, and says why."""

import asyncio

from redis import exceptions

from workmem_server.core.errors import Failure, StartupError
from workmem_server.stores.valkey import scripts
from workmem_server.stores.valkey.layout import FORMAT
from workmem_server.stores.valkey.router import CONNECTION_ERRORS, Router, describe
from workmem_server.stores.valkey.survey import Survey
from workmem_server.stores.valkey.url import Endpoint


async def start(router: Router, survey: Survey) -> None:
    try:
        await router.locate()
        for endpoint in dict.fromkeys(router.owners):
            await _check_node(router, endpoint)
        [denied] = await router.run(scripts.INSPECT, (0,), "denied")
        if denied:
            raise StartupError(
                f"store: the Valkey user may not run {b', '.join(denied).decode()} on its keys"
            )
        for stored in await router.run_everywhere(scripts.INSPECT, "format"):
            _check_format(stored.decode() if stored else str(FORMAT))
        # The second reading of the time is not slowed by loading the script.
        for _ in range(2):
            await survey.identify()
            _check_format(survey.format)
        await asyncio.gather(*map(survey.look, router.groups))
    except (Failure, *CONNECTION_ERRORS) as error:
        why = describe(error)
        # With no credentials there is no AUTH to fail, and the first command breaks the link instead.
        if any(isinstance(cause, exceptions.AuthenticationError) for cause in _causes(error)):
            why = "it needs a password, or refused the URL's user name or password"
        raise StartupError(f"store: cannot use Valkey at {router.url}: {why}") from None


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *(_causes(error.__cause__) if error.__cause__ else ())]


async def _check_node(router: Router, endpoint: Endpoint) -> None:
    link = await router.link(endpoint)
    # Hosted services often disable CONFIG, and INFO says as much.
    lines = (await link.send(("INFO",))).decode(errors="replace").splitlines()
    info = {name: value for name, _, value in (line.partition(":") for line in lines)}
    version, policy = info.get("redis_version", "0"), info.get("maxmemory_policy", "noeviction")
    if int(version.partition(".")[0]) < 7:
        problem = f"is version {version}; Valkey 8 or Redis 7 is the least that works"
    elif "sentinel_masters" in info:
        problem = "is a sentinel; use a URL like redis+sentinel://host:port/service"
    elif info.get("cluster_enabled") == "1" and router.url.mode != "cluster":
        problem = "is part of a cluster; use a URL like redis+cluster://host:port"
    elif info.get("role") == "slave" and router.url.mode == "standalone":
        problem = "is a replica; name its primary"
    elif policy != "noeviction":
        problem = f"has maxmemory-policy {policy}, which would drop live data; set it to noeviction"
    else:
        return
    raise StartupError(f"store: the server at {endpoint} {problem}")


def _check_format(stored: str) -> None:
    if stored != str(FORMAT):
        raise StartupError(
            f"store: the data in Valkey has format version {stored}, which is newer than this workmem's "
            f"({FORMAT}); upgrade workmem, or use another key_prefix"
        )
