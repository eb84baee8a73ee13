"""OpenVINO GenAI's continuous batching, behind the routes that serve_bench.py calls."""

import itertools
import json
import os
import queue
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy  # type: ignore[import-not-found]
import openvino  # type: ignore[import-not-found]
import openvino_genai  # type: ignore[import-not-found]

# A step holds the interpreter's lock, so a burst must have arrived whole before the first one.
GATHER_SECONDS = 0.003


@dataclass
class Call:
    prompt: list[int]
    max_tokens: int
    num_generated: queue.Queue[int] = field(default_factory=queue.Queue)


CALLS: queue.Queue[Call] = queue.Queue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply({"data": [{"id": "openvino"}]})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = Call(body["prompt"], body["max_tokens"])
        CALLS.put(call)
        self.reply({"usage": {"prompt_tokens": len(call.prompt), "completion_tokens": call.num_generated.get()}})

    def reply(self, value: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def arrivals(is_idle: bool) -> list[Call]:
    arrived = [CALLS.get()] if is_idle else []
    try:
        while True:
            arrived.append(CALLS.get(timeout=GATHER_SECONDS if is_idle else 0))
    except queue.Empty:
        return arrived


def main(gguf: str, port: str) -> None:
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.cache_size = 1
    scheduler.max_num_batched_tokens = 2048
    settings = {"INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0))}
    pipeline = openvino_genai.ContinuousBatchingPipeline(gguf, scheduler, "CPU", settings)
    threading.Thread(target=Server(("127.0.0.1", int(port)), Handler).serve_forever, daemon=True).start()
    running: list[tuple[Call, Any]] = []
    ids = itertools.count()
    while True:
        for call in arrivals(is_idle=not running):
            config = openvino_genai.GenerationConfig(max_new_tokens=call.max_tokens, ignore_eos=True)
            prompt = openvino.Tensor(numpy.array([call.prompt], numpy.int64))
            running.append((call, pipeline.add_request(next(ids), prompt, config)))
        pipeline.step()
        for call, handle in list(running):
            if handle.get_status() != openvino_genai.GenerationStatus.RUNNING:
                running.remove((call, handle))
                call.num_generated.put(len(handle.read_all()[0].generated_ids))


if __name__ == "__main__":
    main(*sys.argv[1:])
