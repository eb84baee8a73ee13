"""Texts of mixed length a second: the engine over HTTP, beside libraries that need no HTTP."""

import argparse
import array
import base64
import functools
import math
import random
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from embedding_peers import MODEL, THREADS, Peer, peers
from engine_process import Engine, serve

TEXTS_IN_CALL = 32
CLIENTS = 4
BATCH_SIZES = [1, 4, 16]
ROUNDS = 3

Embeddings = list[Sequence[float]]


def mixed_texts(count: int) -> list[str]:
    """Passages of the licence. Their numbers of words are log-normal, with a median of 40."""
    words = re.findall(r"\S+", (Path(__file__).parents[2] / "LICENSE").read_text()) * 10
    chance = random.Random(0)
    texts = []
    for _ in range(count):
        start = chance.randrange(len(words) // 2)
        texts.append(" ".join(words[start : start + math.ceil(chance.lognormvariate(math.log(40), 1))]))
    return texts


def over_http(engine: Engine, calls: list[list[str]]) -> Embeddings:
    def send(texts: list[str]) -> Embeddings:
        reply = engine.call("/v1/embeddings", {"input": texts, "encoding_format": "base64"})
        return [array.array("f", base64.b64decode(entry["embedding"])) for entry in reply["data"]]

    with ThreadPoolExecutor(CLIENTS) as clients:
        return [embedding for reply in clients.map(send, calls) for embedding in reply]


def in_process(peer: Peer, calls: list[list[str]], batch_size: int) -> Embeddings:
    return [embedding for texts in calls for embedding in peer(texts, batch_size)]


def seconds_of(run: Callable[[], object]) -> float:
    # Lets the threads of the run before stop spinning.
    time.sleep(0.3)
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--texts", type=int, default=256)
    parser.add_argument("flags", nargs="*", help="for the engine")
    args = parser.parse_intermixed_args()
    texts = mixed_texts(args.texts)
    calls = [texts[start : start + TEXTS_IN_CALL] for start in range(0, len(texts), TEXTS_IN_CALL)]

    with serve([args.engine, "serve", MODEL, *args.flags]) as engine:
        runs = {"Inflight, over HTTP": functools.partial(over_http, engine, calls)}
        ours, cosines = over_http(engine, calls), {}
        for name, peer in peers().items():
            runs[f"{name}, a batch for each call"] = functools.partial(in_process, peer, calls, TEXTS_IN_CALL)
            tries = {size: functools.partial(in_process, peer, [texts], size) for size in BATCH_SIZES}
            best = min(tries, key=lambda size: seconds_of(tries[size]))
            runs[f"{name}, all texts sorted, in batches of {best}"] = tries[best]
            cosines[name] = min(1 - math.dist(*pair) ** 2 / 2 for pair in zip(ours, tries[best](), strict=True))

        tokens = engine.call("/v1/embeddings", {"input": texts})["usage"]["prompt_tokens"]
        # In turns, so that a slow minute of the machine falls on all.
        rounds = [{name: seconds_of(run) for name, run in runs.items()} for _ in range(ROUNDS)]
        print(f"{MODEL}: {len(texts)} texts, {tokens} tokens, {THREADS} threads, the median of {ROUNDS} rounds\n")
        print("| | Texts a second | Inflight's ratio |\n|---|---|---|")
        medians = {name: statistics.median(seconds[name] for seconds in rounds) for name in runs}
        for name, seconds in medians.items():
            print(f"| {name} | {len(texts) / seconds:.0f} | {seconds / medians['Inflight, over HTTP']:.2f} |")
        print(f"\nThe lowest cosine between Inflight's embedding and a peer's is {min(cosines.values()):.6f}.")


if __name__ == "__main__":
    main()
