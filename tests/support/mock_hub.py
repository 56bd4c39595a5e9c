"""The few routes of the Hugging Face Hub that reading takes, for the real huggingface_hub."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY = "us/plants"
_ROUTE = re.compile(
    r"(?P<api>/api)?/datasets/(?P<repository>[^/]+/[^/]+)"
    r"(/(?P<verb>revision|tree|resolve)/(?P<revision>[^/]+)(/(?P<path>.*))?)?"
)


class MockHub(ThreadingHTTPServer):
    """Serves one repository on 127.0.0.1. Make it before huggingface_hub is imported."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.api_calls = {}, []
        self.refusals = []  # the status and headers of the next answers
        for name in [name for name in os.environ if name.startswith("HF_")]:
            del os.environ[name]
        os.environ.update(
            HF_ENDPOINT=f"http://127.0.0.1:{self.server_port}",
            HF_HOME=str(home),
            HF_HUB_DISABLE_TELEMETRY="1",
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def commit(self, files):
        """Makes these files, as bytes by path, all that the main branch holds."""
        self.main = f"{len(self.commits) + 1:040x}"
        self.commits[self.main] = files
        return self.main


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, route = self.server, _ROUTE.fullmatch(urlsplit(self.path).path)
        if route["api"]:
            hub.api_calls.append(self.path)
        if hub.refusals:
            return self._answer(*hub.refusals.pop())
        if route["repository"] != REPOSITORY:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        commit = hub.main if route["revision"] in (None, "main") else route["revision"]
        if commit not in hub.commits:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        files, path = hub.commits[commit], unquote(route["path"] or "")
        if route["verb"] == "resolve" and path in files:
            return self._send_file(files[path])
        if route["verb"] in (None, "revision"):
            return self._answer(200, body=json.dumps({"id": REPOSITORY, "sha": commit}).encode())
        if route["verb"] == "tree" and (entries := _entries(files, path)):
            return self._answer(200, body=json.dumps(entries).encode())
        return self._answer(404, {"X-Error-Code": "EntryNotFound"})

    def _send_file(self, data):
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self._answer(200, body=data)
        return self._answer(206, body=data[int(span[1]) : int(span[2] or len(data)) + 1])

    def _answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _entries(files, folder):
    prefix, entries = folder and f"{folder}/", {}
    for path, data in files.items():
        if path.startswith(prefix):
            name, below, _ = path.removeprefix(prefix).partition("/")
            entries[name] = {
                "type": "directory" if below else "file",
                "path": prefix + name,
                "size": 0 if below else len(data),
                "oid": hashlib.sha1(data).hexdigest(),
            }
    return list(entries.values())
