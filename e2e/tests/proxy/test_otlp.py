"""OpenTelemetry's exporters: an address in one span or log is masked, and the batch still arrives."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from upstreams.script import Reply

POLICY = "guards: [{name: people, pii: {types: [Email]}, action: Mask, phases: [Request]}]"
ADDRESS = "ada.lovelace.of.the.analytical.engine@corp.example"
#: The mask takes the first below 128 bytes, so that its length needs one byte less.
TEXTS = ["so " * 30 + f"ask {ADDRESS} now", "Nothing here."]


@pytest.fixture
def collector():
    """A gRPC server's port, and the messages that it has got."""
    messages = []

    class Everything(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(lambda message, _: messages.append(message) or b"")

    server = grpc.server(ThreadPoolExecutor(1), [Everything()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port, messages
    server.stop(0)


@pytest.fixture(params=["http", "http+gzip", "grpc", "grpc+gzip"])
def export(request, server, collector, route, monkeypatch):
    """Has `emit` use an exporter, and returns the one message that arrived."""
    transport, _, compression = request.param.partition("+")
    if compression:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    port, messages = collector
    endpoint = server.https if transport == "http" else f"http://localhost:{port}"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)

    def answer(request):
        messages.append(gzip.decompress(request.body) if "content-encoding" in request.headers else request.body)
        return Reply(content_type="application/x-protobuf")

    def export(via, module, name, emit):
        route(via)
        server.answer = answer
        messages.clear()
        emit(getattr(import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}"), name)(timeout=5))
        assert len(messages) == 1
        return messages[0]

    return export


def test_an_address_in_a_span_is_masked(export, proxy):
    ids = []

    def emit(exporter):
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(exporter))
        for text in TEXTS:
            with provider.get_tracer("agent").start_as_current_span("chat", attributes={"prompt": text}) as span:
                span.add_event("sent", {"to": [text]})
                ids.append(span.context.span_id.to_bytes(8))
        provider.shutdown()

    for via, address in ((None, ADDRESS), (proxy, "<EMAIL_ADDRESS>")):
        message = ExportTraceServiceRequest.FromString(export(via, "trace_exporter", "OTLPSpanExporter", emit))
        spans = message.resource_spans[0].scope_spans[0].spans
        expected = [text.replace(ADDRESS, address) for text in TEXTS]
        assert [span.attributes[0].value.string_value for span in spans] == expected
        assert [span.events[0].attributes[0].value.array_value.values[0].string_value for span in spans] == expected
        assert [span.span_id for span in spans] == ids[-2:]


def test_an_address_in_a_log_is_masked(export, proxy):
    def emit(exporter):
        provider = LoggerProvider()
        provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        for text in TEXTS:
            provider.get_logger("agent").emit(body=text)
        provider.shutdown()

    for via, address in ((None, ADDRESS), (proxy, "<EMAIL_ADDRESS>")):
        message = ExportLogsServiceRequest.FromString(export(via, "log_exporter", "OTLPLogExporter", emit))
        records = message.resource_logs[0].scope_logs[0].log_records
        assert [record.body.string_value for record in records] == [text.replace(ADDRESS, address) for text in TEXTS]
