"""Prometheus, Jaeger and Grafana beside the demo, and the queries that the dashboards and alerts put to them."""
