"""A gRPC server in front of the real one, which records unary calls and lets a test step in."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from workmem.v1.transaction_pb2 import BatchRequest, TransactRequest


@dataclass
class Seen:
    method: str
    payload: bytes
    metadata: dict

    @property
    def transactions(self):
        if self.method == "Batch":
            return [entry.transaction for entry in BatchRequest.FromString(self.payload).entries]
        return [TransactRequest.FromString(self.payload)] if self.method == "Transact" else []


class Relay(grpc.GenericRpcHandler):
    """`before(seen, context)` may block or abort a call; `after(seen, reply)` may change its reply."""

    def __init__(self, upstream, credentials=None):
        self.calls = []
        self.before = lambda seen, context: None
        self.after = lambda seen, reply: reply
        self._channel = grpc.insecure_channel(
            upstream, [("grpc.max_receive_message_length", -1), ("grpc.max_reconnect_backoff_ms", 1000)]
        )
        self._threads = ThreadPoolExecutor(32)
        self._server = grpc.server(self._threads, handlers=[self])
        if credentials is None:
            port = self._server.add_insecure_port("127.0.0.1:0")
        else:
            port = self._server.add_secure_port("127.0.0.1:0", credentials)
        self.target = f"127.0.0.1:{port}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
        self._channel.close()
        self._threads.shutdown()

    @property
    def methods(self):
        return [seen.method for seen in self.calls]

    def service(self, details):
        def forward(payload, context):
            seen = Seen(details.method.rsplit("/", 1)[1], payload, dict(details.invocation_metadata))
            self.calls.append(seen)
            self.before(seen, context)
            metadata = [pair for pair in seen.metadata.items() if pair[0] != "user-agent"]
            try:
                reply = self._channel.unary_unary(details.method)(payload, timeout=60, metadata=metadata)
            except grpc.RpcError as failure:
                context.set_trailing_metadata(failure.trailing_metadata())
                context.abort(failure.code(), failure.details())
            return self.after(seen, reply)

        return grpc.unary_unary_rpc_method_handler(forward)
