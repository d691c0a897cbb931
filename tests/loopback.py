"""A server on this machine that can stall or be cut off."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers, content = self.server.answer(self.path)
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        self.send_response(206 if start and status == 200 else status)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        for name, value in {**headers, "Content-Length": len(content) - start}.items():
            self.send_header(name, value)
        self.end_headers()
        return start, content[start:]

    def do_GET(self):
        start, content = self.do_HEAD()
        self.server.requests.append((self.path, start))
        fault = self.server.faults.pop(0) if self.server.faults and len(content) > 999 else None
        self.wfile.write(content[: len(content) // 2] if fault else content)
        if fault == "stall":
            self.server.closing.wait(30)

    def log_message(self, *_):
        pass


@contextmanager
def serve(answer):
    """Yield a server whose `answer` maps a path to a status, headers and content."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.faults, server.requests = answer, [], []
        server.closing, server.url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
