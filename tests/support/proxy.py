"""A TCP proxy on loopback, for losing replies and breaking connections on cue."""

import contextlib
import selectors
import socket
import threading


class Proxy:
    """Forwards `target` to `upstream`. While `muted`, requests get through and replies are lost.

    While `refusing`, each new connection is closed at once.
    """

    def __init__(self, upstream):
        self.upstream = upstream
        self.muted = False
        self.refusing = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.target = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = set()
        self._mutex = threading.Lock()
        self._stopped = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._stopped = True
        socket.create_connection(self._listener.getsockname()).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    @property
    def connections(self):
        return len(self._sockets) // 2

    def cut(self):
        """Break every open connection, and let replies through again."""
        with self._mutex:
            for end in self._sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self.muted = False

    def _accept(self):
        while not self._stopped:
            client, _ = self._listener.accept()
            if self.refusing or self._stopped:
                client.close()
            else:
                threading.Thread(target=self._forward, args=(client,), daemon=True).start()

    def _forward(self, client):
        host, port = self.upstream.rsplit(":", 1)
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection((host, int(port))) as server,
            selectors.DefaultSelector() as selector,
        ):
            for source, sink in (client, server), (server, client):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, sink)
            with self._mutex:
                self._sockets |= {client, server}
            try:
                while True:
                    for ready, _ in selector.select():
                        data = ready.fileobj.recv(1 << 16)
                        if not data:
                            return
                        if not (self.muted and ready.data is client):
                            ready.data.sendall(data)
            finally:
                with self._mutex:
                    self._sockets -= {client, server}
