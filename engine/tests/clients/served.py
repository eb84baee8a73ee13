"""The real binaries with a real model, and the official clients, unchanged."""

import os
import re
import subprocess
import unittest
import unittest.mock

import anthropic
import openai

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# So that a client can keep its defaults and still get the same reply every time.
GREEDY = ("--override-generation-config", '{"temperature": 0, "max_new_tokens": 100}')


class Served(unittest.TestCase):
    model = MODEL
    flags = ()
    through_gateway = False

    @classmethod
    def setUpClass(cls):
        address = cls.start(os.environ["INFLIGHT_ENGINE"], "serve", cls.model, "--device", "cpu", *cls.flags)
        if cls.through_gateway:
            address = cls.start(os.environ["INFLIGHT_OPERATOR"], "gateway", "--engine", address, "--peer-port", "0")
        # Every client and framework finds its server in these.
        settings = {"OPENAI_BASE_URL": f"http://{address}/v1", "ANTHROPIC_BASE_URL": f"http://{address}"}
        settings |= {"OPENAI_API_KEY": "key", "ANTHROPIC_API_KEY": "key"}
        cls.enterClassContext(unittest.mock.patch.dict(os.environ, settings))
        # Strict validation checks every reply and event against the client's own types.
        cls.client = cls.enterClassContext(openai.OpenAI(_strict_response_validation=True))
        cls.anthropic = cls.enterClassContext(anthropic.Anthropic(_strict_response_validation=True))

    @classmethod
    def start(cls, *command):
        """Returns the address that it listens on."""
        flags = ["--host", "127.0.0.1", "--port", "0", "--api-key", "key"]
        server = subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        cls.enterClassContext(server)
        cls.addClassCleanup(server.kill)
        log = ""
        while not (listening := re.search(r" on http://(\S+)", log)):
            line = server.stdout.readline()
            assert line, f"{command} did not start: {log}"
            log += line
        return listening[1]
