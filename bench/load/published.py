"""What other projects publish for the same workloads, on their own hardware, by section, case and route."""

_UNITONE = {
    "One card number, 200 B": ("1.30 ms", "noise", "0.20 ms"),
    "One full record, 500 B": ("2.52 ms", "0.67 ms", "3.07 ms"),
    "Prose with one email, 300 B": ("0.16 ms", "1.02 ms", "0.75 ms"),
    "50 records, 15 KB": ("16.19 ms", "1.63 ms", "15.67 ms"),
    "tools/list, 5 tools": ("noise", "noise", "0.10 ms"),
}
_MCP_ACP = {
    ("stdio", "tools/call"): "11–16 ms",
    ("stdio", "tools/list"): "7–13 ms",
    ("HTTP", "tools/call"): "111–138 ms",
    ("HTTP", "tools/list"): "30–35 ms",
}
#: Redact, gate and restore, in milliseconds, by secrets and then for 1, 50 and 500 KB.
_FICTA = {
    10: ((0.006, 0.003, 0.020), (0.063, 0.036, 0.091), (0.76, 0.37, 0.84)),
    100: ((0.009, 0.008, 0.017), (0.131, 0.111, 0.086), (1.55, 1.19, 0.72)),
    1000: ((0.036, 0.035, 0.011), (0.874, 0.876, 0.080), (9.43, 9.03, 0.70)),
}
_FICTA_TRIPS = {
    "50 KB as JSON, passing through": "2.0 ms",
    "50 KB as JSON, redacting": "2.8 ms",
    "50 KB as SSE, passing through": "1.9 ms",
    "50 KB as SSE, redacting": "2.9 ms",
}
_PIPELOCK = {
    "URL, allowed": "25 µs",
    "URL, denied": "2.6 µs",
    "URL, credential": "12 µs",
    "URL, entropy": "46 µs",
    "MCP result, clean": "197 µs",
    "MCP result, injection": "155 µs",
    "Response of 90 B": "69 µs",
    "Response of 10 KB": "4.0 ms",
}

OVERHEAD: dict[str, dict[tuple[str, str], str]] = {
    "payloads": {
        (case, route): figure
        for case, figures in _UNITONE.items()
        for route, figure in zip(("PII", "WASM", "both"), figures, strict=True)
    },
    "tools": {
        (f"{transport}, {server} server, {method}", route): figure
        for (transport, method), figure in _MCP_ACP.items()
        for server in ("echo", "filesystem")
        for route in ("1 rule", "4 rules", "50 rules")
    },
    "secrets": {
        (size, f"{count} secrets"): f"{sum(steps):.3g} ms in process"
        for count, row in _FICTA.items()
        for size, steps in zip(("1 KB", "50 KB", "500 KB"), row, strict=True)
    }
    | {(case, "100 secrets"): figure for case, figure in _FICTA_TRIPS.items()},
    "operations": {(case, "all guards"): f"{figure} in process" for case, figure in _PIPELOCK.items()},
}

#: Pipelock's health endpoint, which scans and forwards nothing.
SCALING = {"200 B, 50": "43,474/s, 18.5 ms", "200 B, 200": "102,600/s, 23.2 ms", "200 B, 500": "97,268/s, 51.9 ms"}

#: The row of Pipelock's sizing table that each route stands beside.
SIZING = {
    "small": "10–100/s in 0.1 CPU, 64 MB",
    "medium": "100–1,000/s in 0.5 CPU, 128 MB",
    "large": "10,000+/s in 2+ CPU, 256 MB",
    "outrider proxy": "100–1,000/s in 0.5 CPU, 128 MB",
}
