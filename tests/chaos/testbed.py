"""Three `workmem serve` processes on one Valkey deployment, and the connections that faults can break."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.process import serving
from tests.support.proxy import Proxy
from tests.support.valkey import HOST, Standalone, free_port

REPLICAS = 3
# Nothing may leave unless the workload meant it to: the checkers need whole transcripts and the whole log.
_KEEP_EVERYTHING = (
    *("--max-messages", 1_000_000, "--ttl", 86_400, "--idle-ttl", 86_400),
    *("--event-retention", 86_400, "--max-event-bytes", "1GiB"),
)


class Replica:
    """It keeps its address across restarts. Clients reach it through `front`."""

    def __init__(self, stack, valkey, arguments):
        self.address = f"{HOST}:{free_port()}"
        self.front = stack.enter_context(Proxy(self.address))
        # Sentinel and Cluster announce their nodes' own addresses, which would lead around a proxy.
        self.back = (
            stack.enter_context(Proxy(valkey.node.address)) if isinstance(valkey, Standalone) else None
        )
        store = f"redis://{self.back.target}" if self.back else valkey.url
        self._arguments = ("--listen", self.address, "--store", store, *_KEEP_EVERYTHING, *arguments)
        self._stack = stack
        self._processes = []
        self.start()

    @property
    def running(self):
        return self._processes[-1].poll() is None

    def start(self):
        self._processes.append(self._stack.enter_context(serving(*self._arguments)))

    def kill(self):
        self._processes[-1].kill()
        self._processes[-1].wait()

    def terminate(self, timeout):
        """Returns the exit status."""
        self._processes[-1].terminate()
        return self._processes[-1].wait(timeout)

    def pause(self):
        self._processes[-1].send_signal(signal.SIGSTOP)

    def resume(self):
        self._processes[-1].send_signal(signal.SIGCONT)

    def log(self):
        return "".join(process.log() for process in self._processes)


class Testbed:
    """Leaving the block kills every process."""

    def __init__(self, valkey, wait_replicas=0):
        self.valkey = valkey
        self.wait_replicas = wait_replicas

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.valkey)
            arguments = ("--wait-replicas", self.wait_replicas)
            with ThreadPoolExecutor(REPLICAS) as pool:
                self.replicas = list(
                    pool.map(lambda _: Replica(stack, self.valkey, arguments), range(REPLICAS))
                )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def targets(self, first=0):
        """Every replica, in the order in which a client should try them."""
        return [self.replicas[(first + step) % REPLICAS].front.target for step in range(REPLICAS)]
