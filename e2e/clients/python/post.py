"""Posts each line of input to a URL with the named library, and prints each status and reply.

Usage: post.py LIBRARY URL
"""

import sys
import urllib.error
import urllib.request


def post(library: str, url: str, body: bytes) -> tuple[int, str]:
    if library == "requests":
        import requests

        reply = requests.post(url, data=body, timeout=60)
        return reply.status_code, reply.text
    if library == "httpx":
        import httpx

        response = httpx.post(url, content=body, timeout=60)
        return response.status_code, response.text
    try:
        with urllib.request.urlopen(url, body, timeout=60) as opened:
            return opened.status, opened.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


if __name__ == "__main__":
    for line in sys.stdin.read().splitlines():
        status, text = post(sys.argv[1], sys.argv[2], line.encode())
        print(status, text.strip())
