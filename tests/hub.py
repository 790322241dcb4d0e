"""A local server that answers Hugging Face's own client as the Hub does."""

import hashlib
import re
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.files = {}  # the bytes of model.safetensors, or None, by name and revision
        self.requests, self.sent = 0, 0
        self.longest_stretch = None  # in bytes; 0 sends only whole files

    def upload(self, name, contents, revision="main"):
        """Returns the commit."""
        revisions = self.files.setdefault(name, {})
        revisions[revision] = revisions[commit_of(contents)] = contents
        return commit_of(contents)

    def go_down(self):
        self.shutdown()
        self.server_close()


def commit_of(contents):
    return hashlib.sha1(contents or b"").hexdigest()


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        asked = re.fullmatch(r"/(.+)/resolve/(.+)/model\.safetensors", self.path)
        if not asked or asked[1] not in self.server.files:
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if asked[2] not in self.server.files[asked[1]]:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if (contents := self.server.files[asked[1]][asked[2]]) is None:
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        headers = {"X-Repo-Commit": commit_of(contents), "ETag": f'"{commit_of(contents)}"'}
        part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if part and self.server.longest_stretch != 0:
            stretch = contents[int(part[1]) : int(part[2]) + 1]
            return self.reply(206, stretch[: self.server.longest_stretch], headers)
        return self.reply(200, contents, headers)

    do_GET = do_HEAD

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def local_hub(cache):
    """The client has an empty cache and no token, and can reach this server alone."""
    hub, look_up = Hub(), socket.getaddrinfo

    def only_the_hub(host, port, *rest, **options):
        assert (host, port) == hub.server_address
        return look_up(host, port, *rest, **options)

    address = f"http://127.0.0.1:{hub.server_port}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", only_the_hub)
        patch.setenv("no_proxy", "127.0.0.1")
        for key, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            patch.setattr(constants, key, value)
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", cache / "assets")
        patch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.go_down()
