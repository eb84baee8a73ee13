#!/usr/bin/env python3
"""Compare the scaling policy with its peers on the second half of the Azure traces, and draw the docs' plots."""

import argparse
import itertools
import json
import subprocess
from pathlib import Path

SLOTS = 4
TRACES = {
    "bursty": ("AzureLLMInferenceTrace_code.csv", "1725s"),
    "steady": ("AzureLLMInferenceTrace_conv.csv", "1750s"),
}
LATENESS = (0.001, 0.005, 0.01, 0.02, 0.05)

Curve = list[tuple[float, float]]


def least_y(curve: Curve, x: float) -> float | None:
    """The lowest y that any setting gives at no more than x, or that lies on a line between two such settings."""
    frontier: Curve = []
    for point in sorted(curve):
        if not frontier or point[1] < frontier[-1][1]:
            frontier.append(point)
    for (x0, y0), (x1, y1) in itertools.pairwise(frontier):
        if x0 <= x < x1:
            return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
    return frontier[-1][1] if x >= frontier[-1][0] else None


def compare(curves: dict[str, Curve], x: float, y: float | None, unit: str) -> str:
    peers = [(at, name) for name in ("hpa", "knative") if (at := least_y(curves[name], x)) is not None]
    if y is None or not peers:
        return "no setting reaches it"
    best, name = min(peers)
    return f"{y:{unit}} against {name}'s {best:{unit}}" + (f", ratio {y / best:.3f}" if best else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operator", help="the inflight-operator binary")
    parser.add_argument("traces", type=Path, help="the folder with the two traces")
    parser.add_argument("plots", type=Path, help="the folder to draw in")
    args = parser.parse_args()
    for (kind, (file, first_half)), start in itertools.product(TRACES.items(), ("10s", "60s")):
        command = [args.operator, "simulate", "--trace", args.traces / file, "--warm-up", first_half]
        command += ["--slots", str(SLOTS), "--pod-start", start, "--sweep", "--json"]
        rows = json.loads(subprocess.check_output([*command, "--plot", args.plots / f"{kind}-{start}.svg"]))
        curves: dict[str, Curve] = {}
        for row in rows:
            point = (row["mean_replicas"], row["late_fraction"])
            curves.setdefault(row["policy"], []).append(point if kind == "bursty" else point[::-1])
        print(f"{kind}, pods start in {start}")
        if kind == "steady":
            for late in LATENESS:
                print(f"  {late:.1%} late: replicas {compare(curves, late, least_y(curves['inflight'], late), '.1f')}")
            continue
        for row in rows:
            if row["policy"] == "inflight" and (target := row["target_requests"]) in range(1, 2 * SLOTS + 1):
                cost, late = row["mean_replicas"], row["late_fraction"]
                print(f"  target {target:.0f}, {cost:.1f} replicas: late {compare(curves, cost, late, '.2%')}")


if __name__ == "__main__":
    main()
