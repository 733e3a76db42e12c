"""nginx, as the fast upstream and as the proxy that scans nothing."""

import functools
import json
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from clients.proxy import free_port, wait_for_port
from harness.programs import run, tool

from .pod import payloads
from .pod.upstream import mcp_reply

#: So many different texts of each size. A counter or a request id makes each use of one unique.
VARIANTS = 16
#: The seed for which the upstream has the replies to the proofs.
PROOF_SEED = 1

_LONGEST_STRING = 3000


class Site(NamedTuple):
    """The parts of a configuration that go in its `http` block and in its one `server` block."""

    http: str
    server: str


@functools.cache
def texts(size: int, seed: int) -> list[str]:
    """Texts of one length that need no escaping in JSON or in nginx's configuration."""
    plain = str.maketrans('"\n', "` ")
    return [payloads.prose(size, seed + variant).translate(plain) for variant in range(VARIANTS)]


def reply_length(size: int) -> int:
    return len('{"text":" "}') + 32 + size


def upstream(sizes: Iterable[int], files: Path | None = None) -> Site:
    """Answers `/SIZE/VARIANT` with prose, `/files/` from a folder, and the proofs with what they look for."""
    variables = ""
    locations = "location / { return 200 '{}'; }\n"
    if files:
        locations += f"location /files/ {{ root {files}; default_type application/octet-stream; }}\n"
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
    return Site(variables, locations)


def proxy_to(address: str, certificates: Path | None, name: str = "localhost") -> Site:
    """Passes everything on over kept connections. With certificates it does so over TLS, and checks the name."""
    pool = f"upstream origin {{ server {address}; keepalive 1024; keepalive_requests 100000000; }}"
    tls = f"""proxy_ssl_protocols TLSv1.3; proxy_ssl_server_name on; proxy_ssl_name {name};
        proxy_ssl_verify on; proxy_ssl_trusted_certificate {certificates}/ca.crt;"""
    location = f"""location / {{
        proxy_pass {"https" if certificates else "http"}://origin;
        {tls if certificates else ""}
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_buffer_size 64k;
        proxy_buffers 4 64k;
        proxy_max_temp_file_size 0;
    }}"""
    return Site(pool, location)


def configuration(site: Site, port: int, certificates: Path | None) -> str:
    """For one process with no access log, on loopback. With `tls.crt` and `tls.key` in a folder it serves TLS."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    tls = f"ssl_protocols TLSv1.3; ssl_certificate {certificates}/tls.crt; ssl_certificate_key {certificates}/tls.key;"
    return f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; default_type application/json; keepalive_requests 100000000; keepalive_timeout 1h;
            client_body_buffer_size 64k; variables_hash_max_size 8192; variables_hash_bucket_size 256;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            {tls if certificates else ""}
            {site.http}
            server {{ listen 127.0.0.1:{port} {"ssl" if certificates else ""} backlog=4096; {site.server} }}
        }}
    """


def version() -> str:
    return f"nginx {run(tool('nginx'), '-v').stderr.split('/')[1].split()[0]}"


@contextmanager
def serving(folder: Path, site: Site, certificates: Path | None) -> Iterator[tuple[int, int]]:
    """Runs nginx on this machine, and yields its port and process id."""
    port = free_port()
    (folder / "nginx.conf").write_text(configuration(site, port, certificates))
    log = folder / "log"
    command = [str(tool("nginx")), "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            wait_for_port(process, port, log)
            yield port, process.pid
        finally:
            process.kill()
