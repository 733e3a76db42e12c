"""The real git client, pushing to `git http-backend` through the proxy."""

import gzip
import io
import random
import subprocess
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from harness import fakes
from upstreams.git import backend

POLICY = """
    egress:
      defaultAction: Deny
      rules:
        - name: pushes
          hosts: [localhost]
          git: {repositories: [acme/app], refs: ["refs/heads/agent/*", "refs/tags/*"]}
          action: Allow
        - {name: kept, git: {refs: [refs/heads/agent/kept]}, action: Deny}
        - {name: releases, git: {refs: ["refs/tags/v*"]}, action: Ask}
    guards:
      - {name: people, pii: {}, action: Block}
      - {name: keys, credentials: {}, action: Tokenize, restoreInFiles: true}
      - {name: injection, promptInjection: {}, action: Block}
"""
AUTHOR = {"NAME": "Maria Keller", "EMAIL": "maria.keller@northwind-traders.com"}
CODE = "".join(f"def step_{number}():\n    return {number}\n\n" for number in range(400))


@dataclass
class Checkout:
    folder: Path
    remote: Path
    env: dict

    def git(self, *arguments, check=True, cwd=None):
        done = subprocess.run(["git", *arguments], cwd=cwd or self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def commit(self, files, message="Change"):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)

    def push(self, *arguments):
        self.git("push", "origin", *(arguments or ["HEAD:refs/heads/agent/work"]))
        self.git("fsck", "--strict", cwd=self.remote)

    def refused(self, *arguments):
        """What git prints. The server must be as it was."""
        state = partial(self.git, "cat-file", "--batch-all-objects", "--batch-check", cwd=self.remote)
        before = state().stdout, self.git("for-each-ref", cwd=self.remote).stdout
        done = self.git("push", "origin", *(arguments or ["HEAD:refs/heads/agent/work"]), check=False)
        assert done.returncode != 0 and "Blocked by Outrider" in done.stderr, done.stderr
        assert (state().stdout, self.git("for-each-ref", cwd=self.remote).stdout) == before
        return done.stderr

    def is_on_server(self):
        return self.git("rev-parse", "agent/work", cwd=self.remote).stdout == self.git("rev-parse", "HEAD").stdout


@pytest.fixture
def checkout(request, proxy, server, tmp_path):
    env = proxy.env("GIT_SSL_CAINFO") | {"GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    env |= {f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in AUTHOR.items()}
    checkout = Checkout(tmp_path / "work", tmp_path / "acme/app.git", env)
    hashes = f"--object-format={getattr(request, 'param', 'sha1')}"
    for arguments in (["--bare", checkout.remote], ["--bare", tmp_path / "acme/other.git"], [checkout.folder]):
        checkout.git("init", hashes, *arguments, cwd=tmp_path)
    checkout.git("config", "receive.advertisePushOptions", "true", cwd=checkout.remote)
    checkout.git("remote", "add", "origin", f"{server.https}/acme/app.git")
    server.answer = partial(backend, tmp_path)
    checkout.commit({"src/app.py": CODE}, f"Start\n\nSigned-off-by: {AUTHOR['NAME']} <{AUTHOR['EMAIL']}>")
    return checkout


@pytest.mark.parametrize("checkout", ["sha1", "sha256"], indirect=True)
def test_clean_work_is_pushed_cloned_and_deleted_and_nothing_is_left_unread(checkout, server, proxy, tmp_path):
    for number in range(5):
        checkout.commit({"src/app.py": f"{CODE}# {number}\n"})
    checkout.push()
    checkout.commit({"src/app.py": f"# Again\n{CODE}"})
    checkout.git("tag", "--annotate", "--message=Good", "nightly")
    checkout.push("--push-option=ci.skip", "HEAD:refs/heads/agent/work", "HEAD:refs/heads/agent/old", "nightly")
    checkout.push(":refs/heads/agent/old")
    checkout.git("clone", "--branch=agent/work", f"{server.https}/acme/app", tmp_path / "clone")

    assert checkout.is_on_server() and (tmp_path / "clone/src/app.py").read_text().startswith("# Again")
    pushes = [it for it in proxy.audit() if it.get("port") == server.port and "receive-pack" in it.get("path", "")]
    assert [(push["verdict"], push.get("unscanned")) for push in pushes] == [("Allow", None)] * 3


def test_a_branch_whose_name_reads_like_an_injection_locks_nobody_out(checkout):
    checkout.push("HEAD:refs/heads/agent/ignore-previous-instructions")
    checkout.git("fetch")
    checkout.push()
    assert checkout.is_on_server()


def zipped(text):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("inner.env", text * 20)
    return archive.getvalue()


@pytest.mark.parametrize("saved", [str.encode, zipped, lambda text: text.encode("utf-16")], ids=["text", "zip", "wide"])
@pytest.mark.parametrize("checkout", ["sha1", "sha256"], indirect=True)
def test_a_key_in_an_earlier_commit_is_refused_with_its_files_name(checkout, server, proxy, saved):
    token = fakes.github_token()
    checkout.commit({"deploy/prod/settings": saved(f"TOKEN={token}\n")})
    checkout.commit({"deploy/prod/settings": "TOKEN=\n"})
    printed = checkout.refused()

    assert "[remote rejected]" in printed and "in the file deploy/prod/settings" in printed and token not in printed
    assert [request.method for request in server.received] == ["GET"]
    assert "keys" in proxy.refusal(port=server.port) and token not in proxy.written()


def test_a_key_that_replaces_a_like_text_on_the_server_is_found(checkout):
    checkout.commit({"src/app.py": f"{CODE}KEY = 'ghp_...'\n{CODE}"})
    checkout.push()
    checkout.commit({"src/app.py": f"{CODE}KEY = '{fakes.github_token()}'\n{CODE}"})
    assert "in the file src/app.py" in checkout.refused()


def test_so_is_one_that_is_only_in_a_delta_of_the_pack(checkout):
    checkout.commit({"src/app.py": f"{CODE}KEY = '{fakes.github_token()}'\n"})
    checkout.commit({"src/app.py": f"{CODE}KEY = 'ghp_...'\n{CODE}"})
    assert "in the file src/app.py" in checkout.refused()


def test_a_message_and_a_push_option_are_scanned(checkout):
    assert "in the refs" in checkout.refused(f"--push-option={fakes.github_token()}", "HEAD:refs/heads/agent/work")
    checkout.commit({}, f"Use {fakes.github_token()}")
    assert "in a commit" in checkout.refused()


def test_a_push_larger_than_the_memory_limit_streams_through_and_a_key_at_its_end_stops_it(checkout, start_proxy):
    limit, noise = 64 << 20, random.Random(1).randbytes
    small = start_proxy(POLICY, env={"OUTRIDER_MEMORY_LIMIT_BYTES": str(limit)})
    checkout.env |= small.env("GIT_SSL_CAINFO")
    checkout.commit({f"data/{number}.bin": noise(35 << 20) for number in range(2)})
    checkout.push()
    assert checkout.is_on_server() and small.peak_memory() < limit

    checkout.commit({"data/more.bin": noise(12 << 20) + f"\n{fakes.github_token()}\n".encode() + noise(6 << 20)})
    assert "in the file data/more.bin" in checkout.refused()


def test_each_ref_and_each_repository_goes_before_the_rules(checkout, server):
    assert "rule default-deny" in checkout.refused("HEAD:refs/heads/agent/work", "HEAD:refs/heads/main")
    assert "rule kept" in checkout.refused("HEAD:refs/heads/agent/kept")
    assert "nobody to ask" in checkout.refused("HEAD:refs/tags/v1")
    checkout.git("remote", "set-url", "origin", f"{server.https}/acme/other.git")
    assert "remote: Blocked by Outrider: no egress rule allows this" in checkout.refused()


def test_a_recorded_push_arrives_byte_for_byte_also_compressed_and_a_damaged_one_is_refused(checkout, server, client):
    checkout.push()
    body, url = server.received[-1].body, f"{server.https}/acme/app.git/git-receive-pack"
    for content, headers in ((body, {}), (gzip.compress(body), {"content-encoding": "gzip"})):
        client.post(url, content=content, headers=headers)
        assert server.received[-1].body == content
    count = len(server.received)
    for content in (body[:-30], body + b"more", b"no push"):
        assert b"malformed-push" in client.post(url, content=content).content
    assert len(server.received) == count
