"""A Hugging Face Hub on the loopback interface."""

import contextlib
import hashlib
import http.server
import json
import subprocess
import sys
import threading
from typing import NamedTuple
from urllib.parse import unquote

TOKEN = "hf_NotForAnyonesEyes"


class Request(NamedTuple):
    method: str
    path: str
    authorization: str | None


def etag_of(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        request = Request(self.command, self.path, self.headers["Authorization"])
        self.server.requests.append(request)
        status, headers, body = self.server.override(request) or self.server.answer(request)
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} if isinstance(body, bytes) else {}).items():
                self.send_header(name, value)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Hub(http.server.ThreadingHTTPServer):
    """As the real one, it answers for a file with a relative redirect. `override` may answer in its place."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.commits, self.refs = [], {}, {}
        self.override = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def publish(self, repository, files, revision="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def downloads(self):
        paths = [request.path for request in self.requests if request.method == "GET"]
        return sorted(path.rsplit("/", 1)[1] for path in paths if path.startswith("/content/"))

    def answer(self, request):
        parts = request.path.split("?")[0].split("/")[1:]
        if parts[0] == "content":
            data = self.commits[parts[1]]["/".join(parts[2:])]
            return 200, {"X-Repo-Commit": parts[1], "ETag": f'"{etag_of(data)}"'}, data
        if parts[0] == "api":
            files = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.commits[parts[5]]]
            return 200, {}, json.dumps(files).encode()
        owner, name, _, revision, *path = parts
        file = "/".join(path)
        if f"{owner}/{name}" not in self.refs:
            return 404 if request.authorization else 401, {"X-Error-Code": "RepoNotFound"}, b""
        if not (commit := self.refs[f"{owner}/{name}"].get(unquote(revision))):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if (data := self.commits[commit].get(file)) is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        linked = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag_of(data)}"', "X-Linked-Size": len(data)}
        return 307, linked | {"Location": f"/content/{commit}/{file}", "ETag": 'W/"of-the-redirect"'}, b""


@contextlib.contextmanager
def serving():
    hub = Hub()
    try:
        yield hub
    finally:
        hub.stop()


def ask_library(expression):
    """In a new process, because huggingface_hub reads the environment once."""
    script = f"import json, huggingface_hub as hf; print(json.dumps({expression}, default=str))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script], text=True))
