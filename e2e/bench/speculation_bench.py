#!/usr/bin/env python3
"""Compare an engine that guesses tokens with one that does not, on a reply that copies and on replies that do not."""

import argparse
import json
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from engine_process import Engine, serve

ROUNDS = 9
CONFIG = {"method": "ngram", "num_speculative_tokens": 4}
FUNCTION = """def summarize(orders, tax_rate):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        customer = order["customer"].strip().lower()
        price = sum(item["price"] * item["quantity"] for item in order["items"])
        if order.get("coupon"):
            price -= min(price, order["coupon"]["amount"])
        totals[customer] = totals.get(customer, 0) + round(price * (1 + tax_rate), 2)
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    for position, (customer, total) in enumerate(ranked, start=1):
        print(f"{position:3}. {customer:20} {total:10.2f}")
    return ranked
"""
# The first line of the answer is given, since a small model would otherwise talk about the edit.
EDIT = f"# Before:\n{FUNCTION}\n# After renaming it:\ndef rank_customers(orders, tax_rate):\n"
TOPICS = ["a lighthouse", "a chess game", "the first snow", "a night train"]

Request = dict[str, object]


def edit(seed: int) -> list[Request]:
    return [{"prompt": EDIT, "max_tokens": 160, "temperature": 0}]


def stories(seeds: range, max_tokens: int) -> list[Request]:
    return [
        {
            "prompt": f"A story about {TOPICS[seed % len(TOPICS)]}.\n\n",
            "max_tokens": max_tokens,
            "seed": seed,
            "temperature": 1,
        }
        for seed in seeds
    ]


def free_writing(seed: int) -> list[Request]:
    return stories(range(seed, seed + 1), 160)


def full_batch(seed: int) -> list[Request]:
    return stories(range(16 * seed, 16 * seed + 16), 96)


def run(engine: Engine, requests: list[Request]) -> tuple[float, list[str]]:
    """The time includes the prompts', for which the salt rules out the prefix cache."""
    more = {"ignore_eos": True, "cache_salt": str(time.time_ns())}
    start = time.perf_counter()
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda request: engine.call("/v1/completions", request | more), requests))
    return time.perf_counter() - start, [reply["choices"][0]["text"] for reply in replies]


def counter(engine: Engine, name: str) -> float:
    metrics = engine.open("/metrics").read().decode()
    return float(re.findall(rf"^vllm:spec_decode_num_{name}_total\S* (\S+)$", metrics, re.MULTILINE)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    args, engine_flags = parser.parse_known_args()
    command = [args.binary, "serve", args.model, *engine_flags]
    with serve(command) as plain, serve([*command, f"--speculative-config={json.dumps(CONFIG)}"]) as guessing:
        for workload in (edit, free_writing, full_batch):
            drafted = -counter(guessing, "draft_tokens")
            accepted = -counter(guessing, "accepted_tokens")
            ratios = []
            for seed in range(ROUNDS):
                plain_seconds, expected = run(plain, workload(seed))
                guessing_seconds, texts = run(guessing, workload(seed))
                if texts != expected:
                    raise SystemExit(f"the replies differ: {texts} and {expected}")
                ratios.append(plain_seconds / guessing_seconds)
            drafted += counter(guessing, "draft_tokens")
            accepted += counter(guessing, "accepted_tokens")
            low, median, high = statistics.quantiles(ratios)
            print(
                f"{workload.__name__:13} {median:.2f} times ({low:.2f} to {high:.2f}); {accepted:.0f} of {drafted:.0f} guesses held",
                flush=True,
            )


if __name__ == "__main__":
    main()
