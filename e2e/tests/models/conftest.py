"""These tests run the proxy and the test upstreams as those of `tests/proxy` do."""

from tests.proxy.conftest import _upstreams, route, start_proxy, stream, upstream

__all__ = ["_upstreams", "route", "start_proxy", "stream", "upstream"]
