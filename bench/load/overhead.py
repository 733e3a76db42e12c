"""What the sidecar adds to one call at a time: Locust in guarded pods, in turns with their unguarded twin."""

from collections.abc import Sequence
from typing import Any

from . import policies
from .kind import Bench, Route
from .results import DIRECT, GUARDED, Section, in_turns

KB = 1000


def _compare(
    bench: Bench, section: Section, routes: Sequence[Route], case: str, workload: str, weight: int = 1, **args: Any
) -> None:
    """Measures each route in every round, in an order that rotates. A heavier workload makes fewer calls."""
    print(f"  {case}", flush=True)
    stdio = args["server"] if args.pop("stdio", False) else None
    calls = max(bench.form.calls // weight, 2)
    for route in routes:
        route.run(workload, args, calls=min(calls, 5), stdio=stdio)
    for route in in_turns(routes, bench.form.rounds):
        section.add(case, route.name, route.run(workload, args, calls=calls, stdio=stdio))


def payloads(bench: Bench, section: Section) -> None:
    """UnitOne's five MCP payloads by its four routes."""
    wanted = {"no guard": policies.NONE, "PII": policies.PII, "WASM": policies.WASM, "both": policies.BOTH}
    with bench.routes(section, wanted) as routes:
        _compare(bench, section, routes, "One card number, 200 B", "tool_result", kind="card")
        _compare(bench, section, routes, "One full record, 500 B", "tool_result", kind="record")
        _compare(bench, section, routes, "Prose with one email, 300 B", "tool_result", kind="email")
        _compare(bench, section, routes, "50 records, 15 KB", "tool_result", 2, kind="records")
        _compare(bench, section, routes, "tools/list, 5 tools", "tool_list", server="mcp")


def tools(bench: Bench, section: Section) -> None:
    """mcp-acp's call and list, over both transports, on both servers."""
    wanted = {"1 rule": policies.tool_rules(1), "4 rules": policies.tool_rules(4), "50 rules": policies.tool_rules(50)}
    with bench.routes(section, wanted) as routes:
        for route in routes:
            route.run("forbidden_call", {}, calls=1, stdio="mcp")
        for transport in ("HTTP", "stdio"):
            for label, server, weight in (("echo", "mcp", 1), ("filesystem", "filesystem", 4)):
                for method, workload in (("tools/call", "tool_call"), ("tools/list", "tool_list")):
                    case = f"{transport}, {label} server, {method}"
                    _compare(bench, section, routes, case, workload, weight, server=server, stdio=transport == "stdio")


def secrets(bench: Bench, section: Section) -> None:
    """ficta's grid of secrets by body size, and its round trips."""
    with bench.routes(section, {f"{n} secrets": policies.secrets(n) for n in policies.SECRET_COUNTS}) as routes:
        for size, weight in ((1, 1), (50, 3), (500, 12)):
            _compare(bench, section, routes, f"{size} KB", "round_trip", weight, size=size * KB, secrets=True)
        pair = [route for route in routes if route.name in (DIRECT, "100 secrets")]
        for stream in (False, True):
            for found in (False, True):
                case = f"50 KB as {'SSE' if stream else 'JSON'}, {'redacting' if found else 'passing through'}"
                _compare(bench, section, pair, case, "round_trip", 3, size=50 * KB, secrets=found, stream=stream)


def operations(bench: Bench, section: Section) -> None:
    """Pipelock's operations, each as a whole request."""
    with bench.routes(section, {GUARDED: policies.all_native(bench.host)}) as routes:
        for kind in ("allowed", "denied", "credential", "entropy"):
            _compare(bench, section, routes, f"URL, {kind}", "url", kind=kind)
        for kind in ("clean", "injection"):
            _compare(bench, section, routes, f"MCP result, {kind}", "tool_result", kind=kind)
        _compare(bench, section, routes, "Response of 90 B", "text", up=0, down=90)
        _compare(bench, section, routes, "Response of 10 KB", "text", up=0, down=10 * KB)
        _compare(bench, section, routes, "200 B each way", "text", up=200, down=200)
        _compare(bench, section, routes, "15 KB each way", "text", up=15 * KB, down=15 * KB)


def agents(bench: Bench, section: Section) -> None:
    """What an agent meets today: long prompts, streams and new connections."""
    policy = policies.all_native(bench.host)
    with bench.routes(section, {GUARDED: policy}) as routes:
        for label, size, weight in (("50 KB", 50 * KB, 2), ("500 KB", 500 * KB, 6), ("2 MB", 2000 * KB, 16)):
            for warm in (False, True):
                case = f"Prompt of {label}, {'warm' if warm else 'cold'}"
                _compare(bench, section, routes, case, "prompt", weight, size=size, warm=warm)
        _compare(bench, section, routes, "Time to first token", "first_token", 4)
        _compare(bench, section, routes, "New TLS connection", "text", 4, up=200, down=200, close=True)
