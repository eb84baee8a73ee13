#!/usr/bin/env python3
"""Compare a model's perplexity in 16 bits and in int8, over pieces of 512 tokens of a text."""

import argparse
import math
import statistics
from pathlib import Path

from engine_process import serve

PIECE = 512


def perplexity(command: list[str], text: str, pieces: int) -> tuple[float, int]:
    with serve(command) as engine:
        tokens = engine.call("/tokenize", {"prompt": text})["tokens"]
        scores: list[float] = []
        for start in range(0, len(tokens) - PIECE + 1, PIECE)[:pieces]:
            request = {"prompt": tokens[start : start + PIECE], "max_tokens": 1, "echo": True, "logprobs": 0}
            scores += engine.call("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"][1:PIECE]
    if not scores:
        raise SystemExit(f"the text has fewer than {PIECE} tokens")
    return math.exp(-statistics.fmean(scores)), len(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--pieces", type=int, default=40)
    args = parser.parse_args()
    command, text = [args.binary, "serve", args.model], args.text.read_text()
    half, count = perplexity(command, text, args.pieces)
    int8, _ = perplexity([*command, "--quantization=int8"], text, args.pieces)
    print(f"over {count} tokens: {half:.3f} in 16 bits, {int8:.3f} in int8, {int8 / half - 1:+.2%}")
    if int8 > 1.01 * half:
        raise SystemExit("int8 is more than 1% worse")


if __name__ == "__main__":
    main()
