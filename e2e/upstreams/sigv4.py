"""Checks a Signature Version 4 as AWS does, on the request as it arrived."""

import hashlib
import hmac
import re
from urllib.parse import quote

from .script import Received

_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=[^/]+/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)")


def is_signed_with(request: Received, secret_key: str) -> bool:
    if not (match := _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))):
        return False
    scope, names, signature = match.groups()
    payload = hashlib.sha256(request.body).hexdigest()
    declared = request.headers.get("x-amz-content-sha256", payload)
    if declared not in (payload, "UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"):
        return False
    if not {"host", *(name for name in request.headers if name.startswith("x-amz-"))} <= set(names.split(";")):
        return False
    path, _, query = request.path.partition("?")
    canonical = [
        request.method,
        path if "/s3/" in scope else quote(path),  # all services but S3 encode it a second time
        "&".join(sorted(query.split("&"))),
        "".join(f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in names.split(";")),
        names,
        declared,
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret_key}".encode()
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex() == signature
