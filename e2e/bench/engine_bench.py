#!/usr/bin/env python3
"""Measure what throughput does not show: start-up, memory, stalls, overhead, constraints, and sharing cores."""

import argparse
import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engine_process import Engine, serve
from serve_bench import Server, tokens_per_second

ROUNDS = 3
STREAMS = 16
SAMPLE_TO_MAX_TOKENS = {"ignore_eos": True, "temperature": 1, "top_p": 0.9, "top_k": -1}


def prompt(tokens: int) -> list[int]:
    return [random.randrange(1000, 20000) for _ in range(tokens)]


def start_up(command: list[str], folder: Path) -> str:
    seconds = []
    for _ in range(7):
        with serve(command) as engine:
            seconds.append(engine.seconds_to_ready)
    return f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s from exec to ready"


def memory(command: list[str], folder: Path) -> str:
    config = json.loads((folder / "config.json").read_text())
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    with serve(command) as engine:
        at_start = engine.resident_bytes()
        tokens_per_second(Server(engine.url), "serve", 0)
        cache = STREAMS * (128 + 64) * config["num_hidden_layers"] * config["num_key_value_heads"] * head * 4
        after = engine.resident_bytes()
    return f"{at_start / 1e6:.0f} MB at the start; {after / 1e6:.0f} MB with {cache / 1e6:.0f} MB of KV blocks filled"


def worst_gap(command: list[str], folder: Path) -> str:
    worst = 0.0
    for count in (1, 4, STREAMS - 1):
        with serve(command) as engine, ThreadPoolExecutor(count) as pool:
            request = {"prompt": prompt(8), "max_tokens": 200, "return_metrics": True, **SAMPLE_TO_MAX_TOKENS}
            streams = [pool.submit(engine.call, "/v1/completions", request) for _ in range(count)]
            time.sleep(0.3)
            engine.call("/v1/completions", {"prompt": prompt(2000), "max_tokens": 1})
            if any(stream.done() for stream in streams):
                raise SystemExit("a stream ended before the prompt did, so its gaps say nothing")
            worst = max(worst, *(stream.result()["metrics"]["itl_max_ms"] for stream in streams))
    return f"{worst:.0f} ms between tokens on 1, 4 and 15 streams, while a prompt of 2,000 tokens arrives"


def step_seconds(engine: Engine, tokens: int, temperature: float) -> float:
    """Reads the streams in large pieces, so that this client takes little from the engine's cores."""
    request = {
        "prompt": [1000],
        "max_tokens": tokens,
        "stream": True,
        **SAMPLE_TO_MAX_TOKENS,
        "temperature": temperature,
    }
    start = time.perf_counter()
    for stream in [engine.open("/v1/completions", request) for _ in range(STREAMS)]:
        stream.read()
    return (time.perf_counter() - start) / tokens


def overhead(command: list[str], folder: Path) -> str:
    """All of a step but the model: at most the whole step of a near-empty model with the same vocabulary."""
    tiny = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 16}
    tiny |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    tiny_command = [*command, "--load-format=dummy", f"--hf-overrides={json.dumps(tiny)}"]
    tiny_steps = []
    real_steps = []
    with serve(command) as real_engine, serve(tiny_command) as tiny_engine:
        for _ in range(ROUNDS):
            # Its logits are a thousandth of a real model's. This temperature gives top-p a real spread to search.
            tiny_steps.append(step_seconds(tiny_engine, 256, 0.001))
            real_steps.append(step_seconds(real_engine, 64, 1))
    tiny_ms = statistics.median(tiny_steps) * 1000
    real_ms = statistics.median(real_steps) * 1000
    return f"{tiny_ms:.2f} ms of a step of {real_ms:.1f} ms, {tiny_ms / real_ms:.1%}, at {STREAMS} streams with top-p"


def constrained(command: list[str], folder: Path) -> str:
    """The schema asks for more people than fit in max_tokens, so every stream makes the same number of tokens."""
    text = {"type": "string", "maxLength": 40}
    number = {"type": "integer", "minimum": 0, "maximum": 120}
    fields = {"name": text, "age": number, "role": {"enum": ["cook", "pilot"]}, "notes": {"type": "string"}}
    people = {"type": "array", "minItems": 50, "items": {"type": "object", "properties": fields, "required": [*fields]}}
    request = {"prompt": "People, as JSON:", "max_tokens": 64, **SAMPLE_TO_MAX_TOKENS}

    def seconds(engine: Engine, more: dict[str, object]) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(STREAMS) as pool:
            replies = list(pool.map(lambda _: engine.call("/v1/completions", request | more), range(STREAMS)))
        if any(reply["usage"]["completion_tokens"] != 64 for reply in replies):
            raise SystemExit("a stream ended early, so the two did not do the same work")
        return time.perf_counter() - start

    with serve(command) as engine:
        schema: dict[str, object] = {"structured_outputs": {"json": people}}
        seconds(engine, schema)  # to warm up
        costs = sorted(1 - seconds(engine, {}) / seconds(engine, schema) for _ in range(21))
    return f"{costs[10]:.1%} of throughput at {STREAMS} streams; the quartiles are {costs[5]:.1%} and {costs[15]:.1%}"


def total_rate(engines: list[Engine], workload: str) -> float:
    """The tokens of all engines together, over the time that the slowest takes."""
    with ThreadPoolExecutor() as pool:
        rates = pool.map(lambda engine: tokens_per_second(Server(engine.url), workload, time.time_ns()), engines)
        return len(engines) * min(rates)


def shares(alone: Engine, limited: list[Engine], fair_share: float) -> str:
    """The rate of `limited`, as a part of `fair_share` times the rate of `alone`."""

    def share(workload: str) -> float:
        ratios = (total_rate(limited, workload) / total_rate([alone], workload) for _ in range(ROUNDS))
        return statistics.median(ratios) / fair_share

    return ", ".join(f"{workload} {share(workload):.0%}" for workload in ("decode", "batch"))


def two_engines(command: list[str], folder: Path) -> str:
    with serve(command) as one, serve(command) as other:
        return shares(one, [one, other], 1) + " of the fair share"


@contextlib.contextmanager
def group_with_quota(cores: float) -> Iterator[Path]:
    own = re.findall(r"^\d+:cpu(?:,cpuacct)?:(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    group = Path(tempfile.mkdtemp(prefix="inflight-", dir=f"/sys/fs/cgroup/cpu{own[0] if own else '/absent'}"))
    try:
        period = int((group / "cpu.cfs_period_us").read_text())
        (group / "cpu.cfs_quota_us").write_text(str(round(cores * period)))
        yield group
    finally:
        group.rmdir()


@contextlib.contextmanager
def serve_with_quota(command: list[str], cores: float) -> Iterator[Engine]:
    with group_with_quota(cores) as group:
        joined = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs"), *command]
        with serve(joined) as engine:
            yield engine


def quota(command: list[str], folder: Path) -> str:
    try:
        with serve(command) as free, serve_with_quota(command, 1) as one_core:
            result = shares(free, [one_core], 1 / len(os.sched_getaffinity(0))) + " of the fair share, with one core"
            for cores in (1.1, 1.5):
                with serve_with_quota(command, cores) as more:
                    result += f"; with {cores}, {shares(one_core, [more], 1)} of that"
            return result
    except (FileNotFoundError, PermissionError):
        return "SKIPPED: it needs root and cgroup v1"


def main() -> None:
    functions = (start_up, memory, worst_gap, overhead, constrained, two_engines, quota)
    measures = {measure.__name__: measure for measure in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    args = parser.parse_args()
    folder = Path(subprocess.check_output([args.binary, "download", args.model], text=True).strip())
    for name in args.only:
        for precision, quantization in (("16-bit", "none"), ("int8", "int8")):
            result = measures[name]([args.binary, "serve", args.model, f"--quantization={quantization}"], folder)
            print(f"{name:12} {precision:7} {result}", flush=True)


if __name__ == "__main__":
    main()
