"""The load benchmark: Locust in the kind cluster, wrk on loopback, and the tables of docs/performance.md."""
