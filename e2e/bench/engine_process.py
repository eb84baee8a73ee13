"""An engine process for a benchmark to start, call and look into."""

import contextlib
import json
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Engine:
    url: str
    pid: int
    seconds_to_ready: float

    def open(self, path: str, body: object = None) -> HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        response: HTTPResponse = HTTP.open(self.url + path, data, timeout=600)
        return response

    def call(self, path: str, body: object = None) -> Any:
        return json.load(self.open(path, body))

    def resident_bytes(self) -> int:
        return 1024 * int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[Engine]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    start = time.perf_counter()
    command = [*command, "--device=cpu", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            for line in process.stderr or ():
                log += line
                if f"on http://127.0.0.1:{port}" in line:
                    break
            else:
                raise SystemExit(log)
            url = f"http://127.0.0.1:{port}"
            HTTP.open(url + "/ready")
            yield Engine(url, process.pid, time.perf_counter() - start)
        finally:
            process.kill()
