"""Stands between the engine and the store, to record what is read and to break it."""

import contextlib
import http.client
import http.server
import re
import threading


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self, store_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.store_port = store_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        # The first byte of each range of the weights that was asked for.
        self.starts = []
        # Called with such a start, before the store is asked. It returns how many bytes to send, or None for all.
        self.on_read = lambda start: None
        # Whether a reply that is cut short leaves its connection open and silent.
        self.stalls = False
        self.closing = threading.Event()

    def handle_error(self, request, client_address):
        """An engine that gives up or is killed leaves broken pipes."""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        limit = None
        if self.path.endswith("safetensors"):
            start = int(re.match(r"bytes=(\d+)", self.headers["Range"])[1])
            self.server.starts.append(start)
            limit = self.server.on_read(start)
        # Google's client sends a token, which an S3 server does not know.
        headers = {name: value for name, value in self.headers.items() if not value.startswith("Bearer ")}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.store_port)) as store:
            store.request("GET", self.path, headers=headers)
            reply = store.getresponse()
            body = reply.read()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body[:limit])
        if limit is not None and self.server.stalls:
            self.server.closing.wait()


@contextlib.contextmanager
def running(store_port):
    with Proxy(store_port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
