#!/usr/bin/env python3
"""Compare quantized checkpoints and the FP8 cache with --quantization int8, in speed and in memory."""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from engine_process import serve
from random_weights import FORMATS, write_checkpoint
from serve_bench import Server, tokens_per_second

WORKLOADS = ("decode", "batch", "prefill", "long")
MOST_MEMORY_OVER_FILES = 1.15


def file_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def compare(servers: dict[str, Server], workload: str, rounds: int) -> dict[str, float]:
    """Each server's rate over that of int8: the median of the rounds."""
    ratios: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(rounds):
        rates = {name: tokens_per_second(server, workload, time.time_ns()) for name, server in servers.items()}
        for name, rate in rates.items():
            ratios[name].append(rate / rates["int8"])
    return {name: statistics.median(values) for name, values in ratios.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    model = Path(subprocess.check_output([args.binary, "download", args.model], text=True).strip())
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        setups: dict[str, tuple[Path, list[str]]] = {
            "int8": (model, ["--quantization=int8"]),
            "int4": (model, ["--quantization=int4"]),
            "16-bit": (model, []),
            "16-bit, FP8 cache": (model, ["--kv-cache-dtype=fp8"]),
        }
        for name, stored_as in FORMATS.items():
            write_checkpoint(model, stored_as, Path(scratch, name))
            setups[name] = (Path(scratch, name), [])
        setups["awq, int8 head"] = (Path(scratch, "awq"), ["--quantization=int8"])

        servers = {}
        resident = {}
        for name, (folder, flags) in setups.items():
            engine = running.enter_context(serve([args.binary, "serve", str(folder), *flags]))
            servers[name], resident[name] = Server(engine.url), engine.resident_bytes()
        all_but_weights = resident["16-bit"] - file_bytes(model)
        over_files = {name: (resident[name] - all_but_weights) / file_bytes(setups[name][0]) for name in setups}
        results = {workload: compare(servers, workload, args.rounds) for workload in WORKLOADS}
    for name in servers:
        speeds = (f"{workload} x{results[workload][name]:.2f}" for workload in WORKLOADS)
        print(f"{name:18}", *speeds, f"weights over files x{over_files[name]:.2f}", sep="   ")
    if max(over_files.values()) > MOST_MEMORY_OVER_FILES:
        raise SystemExit(f"some weights take over {MOST_MEMORY_OVER_FILES} times the size of their files")
    if results["decode"]["awq"] <= 1:
        raise SystemExit("4-bit weights decode no faster than int8")


if __name__ == "__main__":
    main()
