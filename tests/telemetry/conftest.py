"""An OTLP receiver of the tests' own, over gRPC and HTTP."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2


def attributes(message):
    return {pair.key: pair.value.string_value for pair in message.attributes}


class Receiver(grpc.GenericRpcHandler):
    def __init__(self):
        # Each export's metrics by name; every span; each service's resource; the headers that came.
        self.exports, self.spans, self.resources, self.headers = [], [], {}, {}
        self.bytes = b""
        self._arrived = threading.Condition()

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            lambda data, _: self.take(details.method, details.invocation_metadata, data)
        )

    def take(self, path, headers, data):
        with self._arrived:
            self.headers |= {name.lower(): value for name, value in headers}
            self.bytes += data
            if "metrics" in path:
                [each] = metrics_service_pb2.ExportMetricsServiceRequest.FromString(data).resource_metrics
                self.exports.append(
                    {metric.name: metric for scope in each.scope_metrics for metric in scope.metrics}
                )
            else:
                [each] = trace_service_pb2.ExportTraceServiceRequest.FromString(data).resource_spans
                self.spans += [span for scope in each.scope_spans for span in scope.spans]
            resource = attributes(each.resource)
            self.resources[resource["service.name"]] = resource
            self._arrived.notify_all()
        return b""

    def wait_for(self, condition):
        with self._arrived:
            assert self._arrived.wait_for(condition, timeout=60)


@pytest.fixture
def receiver():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            receiver.take(
                self.path, self.headers.items(), self.rfile.read(int(self.headers["Content-Length"]))
            )
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadPoolExecutor(2) as pool, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        server = grpc.server(pool, [receiver])
        receiver.endpoints = {
            "grpc": f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
            "http/protobuf": f"http://127.0.0.1:{web.server_port}",
        }
        server.start()
        threading.Thread(target=web.serve_forever, args=[0.01]).start()
        yield receiver
        web.shutdown()
        server.stop(None).wait()
