#!/usr/bin/env python3
"""Compare a batch of 16 that is spread over eight adapters of rank 16 with the same batch on the base model."""

import argparse
import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engine_process import Engine, serve
from random_weights import projections, read_tensors, write_adapter
from serve_bench import WORKLOADS, Workload

ADAPTERS = [f"adapter-{index}" for index in range(8)]
RANK = 16
LEAST_SHARE = 0.85


def seconds(engine: Engine, models: list[str], workload: Workload) -> float:
    def complete(index: int) -> None:
        prompt = [random.randrange(1000, 20000) for _ in range(workload.prompt_tokens)]
        request = {"model": models[index % len(models)], "prompt": prompt, "max_tokens": workload.output_tokens}
        engine.call("/v1/completions", request | {"temperature": 0, "ignore_eos": True})

    start = time.perf_counter()
    with ThreadPoolExecutor(workload.streams) as pool:
        list(pool.map(complete, range(workload.streams)))
    return time.perf_counter() - start


def quartiles(engine: Engine, workload: Workload, rounds: int) -> list[float]:
    """Of the adapters' throughput over the base's."""
    seconds(engine, ADAPTERS, workload)  # fills the slots
    pairs = (seconds(engine, ["base"], workload) / seconds(engine, ADAPTERS, workload) for _ in range(rounds))
    return statistics.quantiles(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--quantization", default="none")
    args = parser.parse_args()
    model = Path(subprocess.check_output([args.binary, "download", args.model], text=True).strip())
    shapes = projections(read_tensors(model))
    command = [args.binary, "serve", str(model), "--served-model-name=base", f"--quantization={args.quantization}"]
    command += ["--enable-lora", f"--max-loras={len(ADAPTERS)}", "--lora-modules"]
    shares = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in ADAPTERS:
            write_adapter(shapes, RANK, Path(scratch, name))
        with serve([*command, *(f"{name}={scratch}/{name}" for name in ADAPTERS)]) as engine:
            for workload in ("batch", "serve"):
                low, median, high = quartiles(engine, WORKLOADS[workload], args.rounds)
                print(f"{workload:6} {median:.1%} of the base's throughput; the quartiles are {low:.1%} and {high:.1%}")
                shares.append(median)
    if min(shares) < LEAST_SHARE:
        raise SystemExit(f"adapters leave less than {LEAST_SHARE:.0%} of the throughput")


if __name__ == "__main__":
    main()
