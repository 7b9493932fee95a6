"""What stands in front of Flower in production: an OAuth provider and a reverse proxy."""

import json
import os
import re
import secrets
import shutil
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from worker.local import LOOPBACK, Process, free_port, is_listening
from worker.local.binaries import PROJECT_ROOT

CLIENT = {"client_id": "flower", "client_secret": "dummy"}


class _Okta(BaseHTTPRequestHandler):
    """The authorization code flow, at the paths that Flower's Okta handler uses."""

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        if url.path == "/v1/authorize":
            query, code = dict(parse_qsl(url.query)), secrets.token_hex()
            server.codes[code] = server.email
            back = urlencode({"code": code, "state": query["state"]})
            self._reply(302, {}, Location=f"{query['redirect_uri']}?{back}")
        else:
            email = server.tokens[self.headers["Authorization"].removeprefix("Bearer ")]
            self._reply(200, {"email": email, "email_verified": True})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        assert form.items() >= CLIENT.items()
        token = secrets.token_hex()
        self.server.tokens[token] = self.server.codes.pop(form["code"])
        self._reply(200, {"access_token": token})

    def _reply(self, status, body, **headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@contextmanager
def oauth_provider():
    """It logs in whoever comes as its `email`."""
    with ThreadingHTTPServer((LOOPBACK, 0), _Okta) as server:
        server.url = f"http://{LOOPBACK}:{server.server_port}"
        server.email, server.codes, server.tokens = None, {}, {}
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Nginx(Process):
    """With the `location` block of docs/operations.md."""

    def __init__(self, flower_port):
        program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if not program:
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop("The reverse proxy's tests need nginx.")
        super().__init__()
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        manual = (PROJECT_ROOT / "docs/operations.md").read_text()
        location = re.search("```nginx(.*?)```", manual, re.DOTALL)[1]
        location = location.replace(":5555", f":{flower_port}")
        buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = " ".join(f"{name}_temp_path {name};" for name in buffers)
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; {folders}"
            f"  server {{ listen {LOOPBACK}:{self.port}; {location} }} }}"
        )
        self.command = [program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def is_ready(self):
        return is_listening(self.port)
