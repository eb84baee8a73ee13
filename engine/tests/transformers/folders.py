"""Model folders that a test builds, and the engine serving one."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import tokenizers
import transformers
from safetensors.torch import load_file, save_file

TINY = Path(__file__).parent.parent / "data" / "tiny"
FOLDERS = tempfile.TemporaryDirectory()

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class FolderTest(unittest.TestCase):
    def copy_of(self, name):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(TINY / name, folder, dirs_exist_ok=True)
        shutil.copy(TINY / "tokenizer.json", folder)
        return folder

    def without_weights(self, name, tokenizer):
        """For `--load-format dummy`, with room for any tokenizer of these tests."""
        folder = self.copy_of(name)
        update_json(folder / "config.json", vocab_size=1024, max_position_embeddings=8192)
        tokenizer.save(str(folder / "tokenizer.json"))
        return folder

    def assert_refused(self, cause, folder, *flags):
        """The engine exits before it listens, and its log matches the regex `cause`."""
        with self.assertRaisesRegex(Refused, cause) as refusal, serving(folder, *flags):
            pass
        self.assertNotIn("panicked", str(refusal.exception))


def new_folder(copy_of=None):
    """Lasts until all tests end. Its name is random, so an error cannot seem to name a cause by quoting the path."""
    folder = Path(tempfile.mkdtemp(dir=FOLDERS.name))
    if copy_of:
        shutil.copytree(copy_of, folder, dirs_exist_ok=True)
    return folder


def edit_tensors(folder, edit, file="model.safetensors"):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / file).items()}
    save_file(edit(tensors), folder / file, metadata={"format": "pt"})


def without(name):
    return lambda tensors: {key: tensor for key, tensor in tensors.items() if key != name}


def update_json(file, **fields):
    saved = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(saved | fields))


def byte_level_tokenizer():
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


class Refused(Exception):
    pass


@contextlib.contextmanager
def serving(folder, *flags):
    """Gives a function that posts to the engine. Its `metric` reads one of the engine's."""
    listen = ["--host", "127.0.0.1", "--port", "0", "--device", "cpu"]
    command = [os.environ["INFLIGHT_ENGINE"], "serve", folder, *listen, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as engine:
        log = ""
        while not (listening := re.search(r" on (http://\S+)", log)):
            line = engine.stderr.readline()
            if not line:
                raise Refused(log)
            log += line

        def post(path, **body):
            try:
                with urllib.request.urlopen(listening[1] + path, json.dumps(body).encode()) as reply:
                    return json.load(reply)
            except urllib.error.HTTPError as error:
                raise Refused(json.load(error)["error"]["message"]) from None

        def metric(name):
            with urllib.request.urlopen(listening[1] + "/metrics") as reply:
                return float(re.search(rf"^{name}\S* (\S+)$", reply.read().decode(), re.MULTILINE)[1])

        post.metric = metric
        try:
            yield post
        finally:
            engine.kill()
