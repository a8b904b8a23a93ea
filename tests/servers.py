"""An HTTP server of the current folder, on the loopback address."""

import contextlib
import http.server
import json
import re
import threading
from pathlib import Path
from urllib.parse import unquote

COMMIT = "c0" * 20


class Handler(http.server.BaseHTTPRequestHandler):
    """The server's `faults` happen to its replies to GET, one each, in order."""

    def do_HEAD(self):
        self.reply(None)

    def do_GET(self):
        with self.server.lock:
            fault = self.server.faults.pop(0) if self.server.faults else None
        body = self.reply(fault)
        with contextlib.suppress(OSError):
            self.wfile.write(body[: len(body) // 2] if fault == "break" else body)

    def reply(self, fault):
        with self.server.lock:
            self.server.asked.append((self.command, self.path, self.headers["Range"]))
            self.server.logins.append(self.headers["Authorization"])
        if not (path := self.file()).is_file() or fault == "busy":
            self.send_error(503 if fault == "busy" else 404)
            return b""
        size, span = path.stat().st_size, re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        start, end = (int(span[1]), min(int(span[2]) + 1, size)) if span and fault != "no ranges" else (0, size)
        end = (start + end) // 2 if fault == "short" else end
        start, end = (start - 2, end - 2) if fault == "shifted" and start else (start, end)
        self.send_response(206 if (is_range := span and fault != "no ranges") else 200)
        if is_range:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.send_header("Content-Length", str(end - start))
        self.send_header("ETag", "earlier" if fault == "stale" else self.etag(path))
        self.end_headers()
        with path.open("rb") as file:
            file.seek(start)
            return bytes(end - start) if fault == "stale" else file.read(end - start)

    def file(self):
        return Path(self.path[1:].partition("?")[0])

    def etag(self, path):
        return str(path.stat().st_ino)

    def log_message(self, *_):
        pass


class HubHandler(Handler):
    """Hugging Face's, with the current folder as the data set ann/speech."""

    def do_GET(self):
        path, _, query = unquote(self.path).partition("?")
        if file := re.fullmatch(r"/datasets/ann/speech/resolve/(\w+)(/.+)", path):
            self.server.revisions.add(file[1])
            self.path = file[2]
            return super().do_GET()
        self.server.asked.append(("API", path, None))
        answer = {"id": "ann/speech", "sha": COMMIT}
        if folder := re.fullmatch(r"/api/datasets/ann/speech/tree/\w+/?(.*)", path):
            found = Path(folder[1]).glob("**/*" if "recursive=true" in query.lower() else "*")
            facts = ((str(x), "file" if x.is_file() else "directory", x.stat()) for x in found)
            answer = [{"path": name, "type": kind, "size": x.st_size, "oid": str(x.st_ino)} for name, kind, x in facts]
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps(answer).encode())


@contextlib.contextmanager
def http_server(handler=Handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.asked, server.faults = f"http://127.0.0.1:{server.server_port}", [], []
        server.lock, server.logins, server.revisions = threading.Lock(), [], set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
