"""Models and adapters from a bucket. Every engine gets an endpoint and credentials, so none asks a metadata server."""

import json
import os
import random
import re
import socket
import struct
import subprocess
import tempfile
import threading
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import proxy
import seaweed

DATA = Path(__file__).parent.parent / "data"
MIB = 1 << 20
WEIGHTS = "model.safetensors"
LISTEN = ["--host", "127.0.0.1", "--port", "0", "--device", "cpu"]
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def setUpModule():
    global STORE
    STORE = unittest.enterModuleContext(seaweed.running())


def padded(weights, num_bytes, seed=0):
    """With one more tensor, which the model does not use."""
    (length,) = struct.unpack("<Q", weights[:8])
    header, data = json.loads(weights[8 : 8 + length]), weights[8 + length :]
    header["padding"] = {"dtype": "U8", "shape": [num_bytes], "data_offsets": [len(data), len(data) + num_bytes]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data + random.Random(seed).randbytes(num_bytes)


SMALL = (DATA / "tiny" / "llama3" / WEIGHTS).read_bytes()
LARGE = padded(SMALL, 45 * MIB)


class Buckets(unittest.TestCase):
    def setUp(self):
        self.proxy = self.enterContext(proxy.running(STORE.s3_port))
        self.cache = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder = f"models/team/{self.id().rpartition('.')[2][:40]}"
        self.url = f"s3://{self.folder}"
        # A Secret often ends with a newline.
        credentials = {"AWS_ACCESS_KEY_ID": seaweed.KEY_ID, "AWS_SECRET_ACCESS_KEY": seaweed.SECRET + "\n"}
        self.env = {"HF_HUB_CACHE": str(self.cache), "AWS_ENDPOINT_URL": self.proxy.url} | credentials

    def upload(self, source, folder):
        for file in source.iterdir():
            STORE.put(f"{folder}/{file.name}", file.read_bytes())

    def upload_model(self, name="llama3", weights=None):
        self.upload(DATA / "tiny" / name, self.folder)
        STORE.put(f"{self.folder}/tokenizer.json", (DATA / "tiny" / "tokenizer.json").read_bytes())
        if weights:
            STORE.put(f"{self.folder}/{WEIGHTS}", weights)

    def start(self, *arguments, **env):
        command = [os.environ["INFLIGHT_ENGINE"], *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        engine = self.enterContext(subprocess.Popen(command, env=self.env | env, **pipes))
        self.addCleanup(engine.kill)
        return engine

    def download(self, url=None, **env):
        """Gives the folder and the log."""
        engine = self.start("download", url or self.url, **env)
        folder, log = engine.communicate(timeout=120)
        self.assertEqual(engine.returncode, 0, log)
        return Path(folder.strip()), log

    def failure(self, url=None, **env):
        """Gives the last line of the log, which is what a resource's status shows."""
        engine = self.start("download", url or self.url, **env)
        _, log = engine.communicate(timeout=120)
        self.assertEqual(engine.returncode, 1, log)
        return log.splitlines()[-1]

    def serve(self, *flags, **env):
        """Gives the engine's URL and its log so far."""
        engine, log = self.start("serve", self.url, *LISTEN, *flags, **env), ""
        while not (listening := re.search(r" on (http://\S+)", log)):
            line = engine.stderr.readline()
            self.assertTrue(line, log)
            log += line
        return listening[1], log

    def assert_has_weights(self, folder, weights):
        self.assertTrue((folder / WEIGHTS).read_bytes() == weights)

    def test_a_sharded_model_and_an_adapter_are_served_from_a_bucket(self):
        self.upload_model("qwen2")
        self.upload(DATA / "adapters" / "sql", f"{self.folder}/sql")
        flags = ["--served-model-name", "base", "--enable-lora", "--lora-modules", f"sql={self.url}/sql/"]
        # Those who use buckets often set this, to keep off the hub.
        url, log = self.serve(*flags, HF_HUB_OFFLINE="1")
        self.assertIn("fetching model-00002-of-00002.safetensors: 0 B of", log)
        for model, folder in [("base", DATA / "tiny" / "qwen2"), ("sql", DATA / "adapters" / "sql")]:
            case = json.loads((folder / "expected.json").read_text())[0]
            body = {"model": model, "prompt": case["prompt"], "temperature": 0, "max_tokens": 8, "ignore_eos": True}
            with LOCAL.open(f"{url}/v1/completions", json.dumps(body).encode()) as reply:
                text = json.load(reply)["choices"][0]["text"]
            self.assertEqual(text, "".join(f" t{step['token']}" for step in case["steps"]))

    def test_a_cached_adapter_hides_neither_a_failed_reload_nor_a_successor_that_is_refused(self):
        self.upload_model("qwen2")
        self.upload(DATA / "adapters" / "sql", f"{self.folder}/sql")
        flags = ["--enable-lora", "--allow-runtime-lora-updating", "--lora-modules", f"sql={self.url}/sql"]
        url, _ = self.serve(*flags)

        def refusal(name):
            body = {"lora_name": name, "lora_path": f"{self.url}/sql", "load_inplace": True}
            with self.assertRaises(urllib.error.HTTPError) as refused:
                LOCAL.open(f"{url}/v1/load_lora_adapter", json.dumps(body).encode())
            with refused.exception as reply:
                return reply.read().decode()

        STORE.put(f"{self.folder}/sql/adapter_model.safetensors", b"changed")
        self.proxy.on_read = lambda _: 0
        self.assertIn("fetching adapter_model.safetensors failed", refusal("sql"))
        self.proxy.on_read = lambda _: None
        STORE.put(f"{self.folder}/sql/adapter_config.json", b'{"use_dora": true}')
        self.assertIn("use_dora", refusal("other"))

    def test_ranges_are_read_together_and_never_again_once_cached(self):
        self.upload_model(weights=LARGE)
        # No range is answered until all six are open.
        together = threading.Barrier(6, timeout=60)

        def wait_for_the_others(_):
            together.wait()

        self.proxy.on_read = wait_for_the_others
        folder, _ = self.download()
        self.assert_has_weights(folder, LARGE)
        self.assertEqual(self.download(f"S3://{self.folder}/")[0], folder)
        self.assertEqual(sorted(self.proxy.starts), [8 * MIB * index for index in range(6)])

    def test_engines_that_share_a_cache_fetch_a_file_once(self):
        self.upload_model(weights=LARGE)
        for engine in [self.start("download", self.url) for _ in range(3)]:
            self.assert_has_weights(Path(engine.communicate(timeout=120)[0].strip()), LARGE)
        self.assertEqual(len(self.proxy.starts), 6)

    def test_a_download_that_keeps_breaking_goes_on_from_each_break(self):
        self.upload_model()
        self.proxy.on_read = lambda _: 15_000
        self.assert_has_weights(self.download()[0], SMALL)
        self.assertEqual(self.proxy.starts, list(range(0, len(SMALL), 15_000)))

    def test_what_a_killed_download_left_is_not_served_and_is_resumed(self):
        self.upload_model(weights=LARGE)
        self.proxy.stalls, self.proxy.on_read = True, lambda start: 0 if start >= 40 * MIB else None
        engine, deadline = self.start("download", self.url, AWS_READ_TIMEOUT="1h"), time.monotonic() + 60
        while not any(
            file.stat().st_size == 40 * MIB for file in list(self.cache.glob("*/blobs/*.incomplete")) if file.exists()
        ):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.2)
        engine.kill()
        self.assertIn("access was denied", self.failure(AWS_SECRET_ACCESS_KEY="wrong"))

        self.proxy.starts, self.proxy.on_read = [], lambda _: None
        folder, log = self.download()
        self.assert_has_weights(folder, LARGE)
        self.assertIn(f"fetching {WEIGHTS}: 32.00 MiB of", log)
        self.assertEqual(sorted(self.proxy.starts), [32 * MIB, 40 * MIB])

    def test_a_changed_object_is_fetched_again_and_the_others_are_not(self):
        self.upload_model(weights=padded(SMALL, 100, seed=1))
        first, _ = self.download()
        STORE.put(f"{self.folder}/{WEIGHTS}", padded(SMALL, 100, seed=2))
        second, log = self.download()
        self.assert_has_weights(second, padded(SMALL, 100, seed=2))
        self.assertEqual(re.findall(r"fetching (\S+):", log), [WEIGHTS])
        # An engine may still be loading from the first.
        self.assert_has_weights(first, padded(SMALL, 100, seed=1))

    def test_an_object_that_changes_during_its_download_is_not_mixed_with_its_successor(self):
        self.upload_model(weights=padded(SMALL, 9 * MIB, seed=1))
        successor, once = padded(SMALL, 9 * MIB, seed=2), threading.Lock()

        def replace_before_the_second_range(start):
            if start > 0 and once.acquire(blocking=False):
                time.sleep(0.5)
                STORE.put(f"{self.folder}/{WEIGHTS}", successor)

        self.proxy.on_read = replace_before_the_second_range
        folder, log = self.download()
        self.assert_has_weights(folder, successor)
        self.assertIn("starting again", log)
        self.assertEqual(list(self.cache.glob("*/blobs/*.incomplete")), [])

    def test_a_cached_copy_is_served_when_the_store_cannot_be_read(self):
        self.upload_model()
        first, _ = self.download()
        second, log = self.download(AWS_SECRET_ACCESS_KEY="expired")
        self.assertEqual(second, first)
        self.assertIn("serving the cached", log)

    def test_wrong_credentials_are_named_and_not_repeated(self):
        self.upload_model()
        for variable, code in [
            ("AWS_ACCESS_KEY_ID", "InvalidAccessKeyId"),
            ("AWS_SECRET_ACCESS_KEY", "SignatureDoesNotMatch"),
        ]:
            error = self.failure(**{variable: "s3cret"})
            self.assertRegex(error, f"cannot get {self.url}: access was denied; the credentials in AWS_.*{code}")
            self.assertNotIn("s3cret", error)

    def test_what_is_missing_is_named(self):
        self.upload_model("qwen2")
        self.assertIn("no objects in that folder", self.failure(f"{self.url}/typo"))
        self.assertIn("NoSuchBucket", self.failure("s3://no-such-bucket/chat"))
        for name in ["model-00002-of-00002.safetensors", "config.json"]:
            STORE.delete(f"{self.folder}/{name}")
            self.assertIn(f"it has no {name}", self.failure())

    def test_a_stalled_read_ends_in_an_error_that_says_so(self):
        self.upload_model()
        self.proxy.stalls, self.proxy.on_read = True, lambda start: 1000 if start == 0 else 0
        error = self.failure(AWS_READ_TIMEOUT="200ms")
        self.assertIn(f"fetching {WEIGHTS} failed: the store stopped sending", error)

    def test_a_url_that_cannot_be_used_is_refused_without_its_secret(self):
        self.assertIn("s3://, gs:// or az://", self.failure("ftp://host/chat"))
        for url in ["s3://", "s3://reader:s3cret@models/chat", "az://models/chat?sig=s3cret"]:
            error = self.failure(url)
            self.assertIn("SCHEME://BUCKET/FOLDER", error)
            self.assertNotIn("s3cret", error)

    def test_an_endpoint_that_cannot_be_used_is_explained(self):
        self.assertIn("AWS_ENDPOINT_URL must begin", self.failure(AWS_ENDPOINT_URL="127.0.0.1:9000"))
        with socket.socket() as not_listening:
            not_listening.bind(("127.0.0.1", 0))
            endpoint = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
            self.assertIn("Connection refused", self.failure(AWS_ENDPOINT_URL=endpoint))

    def test_googles_client_reads_a_server_that_speaks_its_xml_api(self):
        self.folder = f"{seaweed.PUBLIC}/chat"
        self.upload_model()
        folder, _ = self.download(f"gs://{self.folder}", GOOGLE_BASE_URL=self.proxy.url, GOOGLE_BEARER_TOKEN="any")
        self.assert_has_weights(folder, SMALL)
