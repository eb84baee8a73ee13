#!/usr/bin/env python3
"""Simulate several kinds of traffic, and find the fewest devices with which separate deployments and a pool serve it."""

import argparse
import csv
import itertools
import json
import random
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

FLAGS = ["--pod-start", "90s", "--load-time", "5s", "--warm-up", "10m", "--json"]
LATENESS = (0.01, 0.05)
SECONDS = 2 * 3600
BURST_SECONDS = 180
# About three engines' worth, at the simulator's default step times and slots.
REQUESTS_PER_SECOND = 4.0
MAX_REPLICAS = 100

# The second of its arrival, and the tokens of its prompt and its reply.
Request = tuple[float, int, int]
# The requests of each model.
Traffic = list[list[Request]]
# Part of a manifest, or of what `simulate --json` prints.
Json = dict[str, Any]


def poisson(rng: random.Random, start: float, end: float) -> list[Request]:
    requests = []
    second = start + rng.expovariate(REQUESTS_PER_SECOND)
    while second < end:
        requests.append((second % SECONDS, rng.randint(100, 1500), rng.randint(50, 350)))
        second += rng.expovariate(REQUESTS_PER_SECOND)
    return requests


def burst_starts(rng: random.Random, busy: float, length: float) -> list[float]:
    """At random moments, such that the model is busy for exactly that share of the time. The last may wrap around."""
    count = round(busy * SECONDS / length)
    idle_before = sorted(rng.uniform(0, SECONDS - count * length) for _ in range(count))
    offset = rng.uniform(0, SECONDS)
    return [offset + idle + index * length for index, idle in enumerate(idle_before)]


def bursts(rng: random.Random, models: int = 12, busy: float = 0.1, length: float = BURST_SECONDS) -> Traffic:
    """Each model's are independent of the others', so some overlap by chance."""
    return [in_bursts(rng, burst_starts(rng, busy, length), length) for _ in range(models)]


def coinciding_bursts(rng: random.Random) -> Traffic:
    starts = burst_starts(rng, 0.1, BURST_SECONDS)
    return [in_bursts(rng, starts, BURST_SECONDS) for _ in range(12)]


def in_bursts(rng: random.Random, starts: list[float], length: float) -> list[Request]:
    return [request for start in starts for request in poisson(rng, start, start + length)]


def steady(rng: random.Random) -> Traffic:
    return [poisson(rng, 0, SECONDS) for _ in range(4)]


def shifted_copies(file: Path, models: int, rng: random.Random) -> Traffic:
    """An Azure trace for each model, begun at a random moment and wrapped around."""
    with file.open(newline="") as lines:
        rows = list(csv.reader(lines))[1:]
    times = [datetime.fromisoformat(row[0]).timestamp() for row in rows]
    length = times[-1] - times[0]
    traffic = []
    for _ in range(models):
        shift = rng.uniform(0, length) - times[0]
        traffic.append(
            [((time + shift) % length, int(row[1]), int(row[2])) for time, row in zip(times, rows, strict=True)]
        )
    return traffic


def scenarios(traces: Path | None) -> dict[str, Callable[[random.Random], Traffic]]:
    by_name: dict[str, Callable[[random.Random], Traffic]] = {
        "base": bursts,
        "2-models": partial(bursts, models=2),
        "4-models": partial(bursts, models=4),
        "24-models": partial(bursts, models=24),
        "busy-5": partial(bursts, busy=0.05),
        "busy-25": partial(bursts, busy=0.25),
        "busy-50": partial(bursts, busy=0.5),
        "30s-bursts": partial(bursts, length=30),
        "12m-bursts": partial(bursts, length=720),
        "coinciding": coinciding_bursts,
        "steady": steady,
    }
    if traces:
        by_name["azure-code"] = partial(shifted_copies, traces / "AzureLLMInferenceTrace_code.csv", 8)
        by_name["azure-conv"] = partial(shifted_copies, traces / "AzureLLMInferenceTrace_conv.csv", 4)
    return by_name


def autoscaling(minimum: int, maximum: int, target: int, delay: int | None) -> Json:
    return {
        "autoscaling": {
            "minReplicas": minimum,
            "maxReplicas": maximum,
            "targetRequests": target,
            "scaleDownDelaySeconds": delay,
        }
    }


class Simulator:
    def __init__(self, operator: str, traffic: Traffic, folder: Path, flags: list[str]) -> None:
        self.names = [f"m{index:02}" for index in range(len(traffic))]
        trace = folder / "trace.csv"
        with trace.open("w") as file:
            file.write("TIMESTAMP,ContextTokens,GeneratedTokens,model\n")
            for name, requests in zip(self.names, traffic, strict=True):
                file.writelines(f"{second:.3f},{prompt},{reply},{name}\n" for second, prompt, reply in requests)
        self.command = [operator, "simulate", "--trace", str(trace), "--resource", "/dev/stdin", *FLAGS, *flags]

    def separate(self, specs: list[Json]) -> Json:
        return self.run(specs, [])[0]

    def pooled(self, spec: Json, pool: Json) -> Json:
        manifest = {"kind": "EnginePool", "metadata": {"name": "pool"}, "spec": pool}
        return self.run([spec | {"pool": {"name": "pool"}}] * len(self.names), [manifest])[1]

    def run(self, specs: list[Json], others: list[Json]) -> list[Json]:
        resources = [
            {"kind": "InferenceDeployment", "metadata": {"name": name}, "spec": spec | {"model": {"name": name}}}
            for name, spec in zip(self.names, specs, strict=True)
        ]
        manifests = json.dumps({"kind": "List", "items": resources + others})
        outcomes: list[Json] = json.loads(subprocess.check_output(self.command, input=manifests, text=True))
        return outcomes


@dataclass(frozen=True)
class Choice:
    """A spec for each of some models, and what they give together."""

    late_requests: int
    mean_devices: float
    specs: tuple[Json, ...]


def pareto_front(choices: list[Choice]) -> list[Choice]:
    front: list[Choice] = []
    for choice in sorted(choices, key=lambda choice: (choice.late_requests, choice.mean_devices)):
        if not front or choice.mean_devices < front[-1].mean_devices:
            front.append(choice)
    return front


def try_separate(simulator: Simulator) -> tuple[list[tuple[Json, Json]], int]:
    """Each spec with its outcome, and the fixed count with which next to no request is late."""
    models = len(simulator.names)
    tried = []
    for enough in range(1, MAX_REPLICAS):
        spec: Json = {"replicas": enough}
        tried.append((spec, simulator.separate([spec] * models)))
        if tried[-1][1]["late_fraction"] < min(LATENESS) / 10:
            break
    minimums = sorted({round(enough * share) for share in (0, 0.25, 0.5, 0.75)} | {enough - 1})
    for minimum, target, delay in itertools.product(minimums, (8, 12, 16, 24), (None, 15)):
        # More pods than `enough` clear a backlog sooner, and cost more.
        for maximum in (enough, 2 * enough):
            spec = autoscaling(minimum, maximum, target, delay)
            tried.append((spec, simulator.separate([spec] * models)))
    return tried, enough


def best_separate(simulator: Simulator, tried: list[tuple[Json, Json]], lateness: float) -> Json:
    """Gives each model, in hindsight, the spec with which all together need the fewest devices on average."""
    allowed = lateness * tried[0][1]["requests"]
    front = [Choice(0, 0.0, ())]
    for index in range(len(simulator.names)):
        options = []
        for spec, outcome in tried:
            model = outcome["models"][index]
            options.append(Choice(round(model["late_fraction"] * model["requests"]), model["mean_devices"], (spec,)))
        sums = [
            Choice(
                one.late_requests + other.late_requests, one.mean_devices + other.mean_devices, one.specs + other.specs
            )
            for one, other in itertools.product(front, pareto_front(options))
        ]
        front = pareto_front([choice for choice in sums if choice.late_requests <= allowed])
    return simulator.separate(list(front[-1].specs))


def smallest_pool(simulator: Simulator, lateness: float, enough: int) -> tuple[int, Json] | None:
    """The fewest engines with which one spec for all models is no later, and that spec. It bisects for each spec."""
    best = None
    too_many = (enough + 1) * len(simulator.names) + 1
    for minimum, target in itertools.product((0, 1), (4, 8, 12)):
        spec = autoscaling(minimum, enough, target, None)
        too_few = 0
        # Most specs cannot beat the best so far, which one run shows.
        size = too_many - 1
        while too_few < size:
            if simulator.pooled(spec, {"replicas": size})["late_fraction"] <= lateness:
                too_many = size
                best = (size, spec)
            else:
                too_few = size
            size = (too_few + too_many) // 2
    return best


def try_autoscaled_pools(simulator: Simulator, enough: int) -> list[Json]:
    outcomes = []
    for target, spare in itertools.product((8, 12), (0, enough // 2, enough, 2 * enough, 3 * enough)):
        pool = {"autoscaling": {"minReplicas": 0, "maxReplicas": 1000, "spare": spare}}
        outcomes.append(simulator.pooled(autoscaling(0, enough, target, 15), pool))
    return outcomes


def compare(simulator: Simulator) -> list[str]:
    tried, enough = try_separate(simulator)
    autoscaled = try_autoscaled_pools(simulator, enough)
    lines = []
    for lateness in LATENESS:
        separate = best_separate(simulator, tried, lateness)
        mean = separate["mean_devices"]
        late = separate["late_fraction"]
        line = f"{late:.2%} late: separate {mean:.1f} (peak {separate['peak_devices']}); "
        if fixed := smallest_pool(simulator, late, enough):
            size, spec = fixed
            settings = "minimum {minReplicas}, target {targetRequests}".format(**spec["autoscaling"])
            line += f"pool of {size} ({settings}), ratio {mean / size:.2f}; "
        else:
            line += "no fixed pool reaches it; "
        if no_later := [outcome for outcome in autoscaled if outcome["late_fraction"] <= late]:
            pool = min(no_later, key=lambda outcome: outcome["mean_devices"])
            line += f"autoscaled {pool['mean_devices']:.1f} (peak {pool['peak_devices']}), "
            line += f"ratio {mean / pool['mean_devices']:.2f}"
        else:
            line += "no autoscaled pool reaches it"
        lines.append(line)
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operator", help="the inflight-operator binary")
    parser.add_argument("--traces", type=Path, help="the folder with the two Azure traces")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the kinds of traffic to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--late", default="2s", help="the wait for a slot that makes a request late")
    parser.add_argument("--jobs", type=int, default=2, help="how many kinds of traffic run at once")
    args = parser.parse_args()
    by_name = scenarios(args.traces)
    names = args.only or list(by_name)
    if unknown := [name for name in names if name not in by_name]:
        parser.error(f"no traffic is named {unknown[0]}; there are {', '.join(by_name)}")

    def run(name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            traffic = by_name[name](random.Random(args.seed))
            return compare(Simulator(args.operator, traffic, Path(folder), ["--late", args.late]))

    with ThreadPoolExecutor(args.jobs) as threads:
        for name, lines in zip(names, threads.map(run, names), strict=True):
            for line in lines:
                print(f"{name:<11} {line}", flush=True)


if __name__ == "__main__":
    main()
