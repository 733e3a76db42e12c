"""nginx on loopback, as the fast upstream and as the proxy that scans nothing."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clients.proxy import free_port, wait_for_port
from harness.programs import tool

from .pod import payloads
from .pod.upstream import mcp_reply

#: So many different texts of each size. A counter or a request id makes each use of one unique.
VARIANTS = 16
#: The seed for which the upstream has the replies to the proofs.
PROOF_SEED = 1

_LONGEST_STRING = 3000


def texts(size: int, seed: int) -> list[str]:
    """Texts of one length that need no escaping in JSON or in nginx's configuration."""
    plain = str.maketrans('"\n', "` ")
    return [payloads.prose(size, seed + variant).translate(plain) for variant in range(VARIANTS)]


def reply_length(size: int) -> int:
    return len('{"text":" "}') + 32 + size


def upstream(sizes: Iterable[int]) -> tuple[str, str]:
    """Variables and locations that answer `/SIZE/VARIANT` with prose, and the proofs with what they look for."""
    variables = ""
    locations = "location / { return 200 '{}'; }\n"
    for size in sizes:
        for variant, text in enumerate(texts(size, 1000), 1):
            parts = {
                f"t{size}_{variant}_{at}": text[at : at + _LONGEST_STRING] for at in range(0, size, _LONGEST_STRING)
            }
            variables += "".join(f'map "" ${name} {{ default "{part}"; }}\n' for name, part in parts.items())
            joined = "".join(f"${{{name}}}" for name in parts)
            locations += f"""location = /{size}/{variant} {{ return 200 '{{"text":"$request_id {joined}"}}'; }}\n"""
    for kind in ("email", "injection"):
        call = {"id": PROOF_SEED, "method": "tools/call", "params": {"arguments": {"kind": kind, "seed": PROOF_SEED}}}
        reply = json.dumps(mcp_reply(call)).replace("\\", "\\\\")
        locations += f"location = /mcp/{kind} {{ return 200 '{reply}'; }}\n"
    return variables, locations


def proxy_to(port: int) -> tuple[str, str]:
    pool = f"upstream origin {{ server 127.0.0.1:{port}; keepalive 1024; keepalive_requests 100000000; }}"
    location = """location / {
        proxy_pass http://origin;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_buffer_size 64k;
        proxy_buffers 4 64k;
    }"""
    return pool, location


@contextmanager
def serving(folder: Path, http: str, server: str) -> Iterator[tuple[int, int]]:
    """Runs one nginx process with no access log, and yields its port and process id."""
    port = free_port()
    folder.mkdir()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; default_type application/json; keepalive_requests 100000000;
            client_body_buffer_size 64k; variables_hash_max_size 8192; variables_hash_bucket_size 256;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            {http}
            server {{ listen 127.0.0.1:{port} backlog=4096; {server} }}
        }}
    """)
    log = folder / "log"
    command = [str(tool("nginx")), "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            wait_for_port(process, port, log)
            yield port, process.pid
        finally:
            process.kill()
