# Jaeger with OTLP in, its query API out, and traces in memory.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
extensions:
  jaeger_storage:
    backends:
      memory: {memory: {max_traces: 20000}}
  jaeger_query:
    storage: {traces: memory}
    http: {endpoint: "${env:QUERY_HTTP:-0.0.0.0:16686}"}
    grpc: {endpoint: "${env:QUERY_GRPC:-0.0.0.0:16685}"}
receivers:
  otlp:
    protocols:
      http: {endpoint: "${env:OTLP_HTTP:-0.0.0.0:4318}"}
      grpc: {endpoint: "${env:OTLP_GRPC:-0.0.0.0:4317}"}
exporters:
  jaeger_storage_exporter: {trace_storage: memory}
