"""A model hub on loopback: paged listings, and large files behind a redirect to a second origin."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 2


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


def entry(path, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    listed = {"type": "file", "path": path, "size": len(content), "oid": blob}
    if is_large(path):  # `oid` is then that of the pointer file.
        listed |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}}
    return listed


class StandInHub:
    def __init__(self):
        self.repos = {}  # name: {path: content}
        self.token = None  # if set, every repository is private
        self.honours_range = True
        self.faults = []  # one per transfer: "corrupt", a status, ("drop", bytes) or ("stall", bytes)
        self.transfers = []  # (path, Range header)
        self.credentials = set()  # (origin, Authorization header)
        self.closing = threading.Event()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{each.server_port}" for each in self._servers)
        for server, origin in zip(self._servers, ("hub", "storage"), strict=True):
            server.hub, server.origin = self, origin
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url, credential = self.server.hub, urlsplit(self.path), self.headers["Authorization"]
        hub.credentials.add((self.server.origin, credential))
        owner, name, verb, _, *rest = unquote(url.path).removeprefix("/api/models")[1:].split("/")
        files, path = hub.repos.get(f"{owner}/{name}"), "/".join(rest)
        if self.server.origin == "storage":
            self._transfer(hub, path, files[path])
        elif files is None or (hub.token and credential != f"Bearer {hub.token}"):
            self._answer(404 if credential else 401)
        elif verb == "tree":
            self._list(files, parse_qs(url.query), hub.url + url.path)
        elif path not in files:
            self._answer(404)
        elif is_large(path):
            self._answer(302, {"Location": hub.storage_url + self.path})
        else:
            self._transfer(hub, path, files[path])

    def _list(self, files, query, address):
        folders = sorted({path.partition("/")[0] for path in files if "/" in path})
        entries = [{"type": "directory", "path": path, "size": 0, "oid": "1" * 40} for path in folders]
        entries += [entry(*file) for file in files.items() if "recursive" in query or "/" not in file[0]]
        end = int(query.get("cursor", [0])[0]) + PAGE_SIZE
        link = {"Link": f'<{address}?recursive=true&cursor={end}>; rel="next"'} if end < len(entries) else {}
        self._answer(200, link, json.dumps(entries[end - PAGE_SIZE : end]).encode())

    def _transfer(self, hub, path, content):
        wanted = self.headers["Range"]
        hub.transfers.append((path, wanted))
        status, headers = 200, {}
        if wanted and hub.honours_range:
            start, size = int(wanted.removeprefix("bytes=").removesuffix("-")), len(content)
            status = 206 if start < size else 416
            headers, content = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}, content[start:]
        match hub.faults.pop(0) if hub.faults else None:
            case None:
                self._answer(status, headers, content)
            case "corrupt":
                self._answer(status, headers, content[::-1])
            case int(status):
                self._answer(status)
            case kind, sent:
                self._answer(status, {**headers, "Content-Length": len(content)}, content[:sent])
                if kind == "stall":
                    hub.closing.wait()

    def _answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
