"""SeaweedFS on loopback, as a real S3 server that checks signatures."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

KEY_ID, SECRET = "reader", "letmein"
# Anyone may read this bucket.
PUBLIC = "public"
SERVERS = ["master", "volume", "filer", "s3"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Seaweed:
    def __init__(self, ports):
        self.filer_port, self.s3_port = ports["filer"], ports["s3"]

    def put(self, path, content):
        """Through the filer, which takes no signature."""
        self.call("PUT", path, content)

    def delete(self, path):
        self.call("DELETE", path)

    def call(self, method, path, content=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.filer_port, timeout=60)) as connection:
            connection.request(method, f"/buckets/{path}", content)
            if (status := connection.getresponse().status) >= 300:
                raise OSError(f"the filer answered {status}")

    def wait_until_ready(self, log):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", self.s3_port)).close()
                return self.put("models/ready", b"1")
            time.sleep(0.2)
        raise TimeoutError(log.read_text()[-2000:])


@contextlib.contextmanager
def running():
    identities = [
        {"name": KEY_ID, "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Read", "List"]},
        {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]},
    ]
    ports = dict(zip(SERVERS + [f"{name}.grpc" for name in SERVERS], free_ports(2 * len(SERVERS)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "s3.json"), Path(folder, "log")
        config.write_text(json.dumps({"identities": identities}))
        flags = [f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"]
        flags += ["-volume.max=30", "-volume.minFreeSpace=100MiB", "-s3", f"-s3.config={config}", "-s3.port.iceberg=0"]
        for name in SERVERS:
            flags += [f"-{name}.port={ports[name]}", f"-{name}.port.grpc={ports[f'{name}.grpc']}"]
        with log.open("w") as output, subprocess.Popen(["weed", "server", *flags], stderr=output) as server:
            try:
                seaweed = Seaweed(ports)
                seaweed.wait_until_ready(log)
                yield seaweed
            finally:
                server.kill()
