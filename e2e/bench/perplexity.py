#!/usr/bin/env python3
"""Compare a model's perplexity in 16 bits and in each narrower format, over pieces of 512 tokens of a text."""

import argparse
import math
import statistics
from pathlib import Path

from engine_process import serve

PIECE_TOKENS = 512
# The most that each flag may add to the perplexity.
BOUNDS = {"--quantization=int8": 0.01, "--quantization=fp8": 0.03, "--kv-cache-dtype=fp8": 0.03}


def perplexity(command: list[str], text: str, pieces: int) -> tuple[float, int]:
    with serve(command) as engine:
        tokens = engine.call("/tokenize", {"prompt": text})["tokens"]
        scores: list[float] = []
        for start in range(0, len(tokens) - PIECE_TOKENS + 1, PIECE_TOKENS)[:pieces]:
            request = {"prompt": tokens[start : start + PIECE_TOKENS], "max_tokens": 1, "echo": True, "logprobs": 0}
            scores += engine.call("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"][
                1:PIECE_TOKENS
            ]
    if not scores:
        raise SystemExit(f"the text has fewer than {PIECE_TOKENS} tokens")
    return math.exp(-statistics.fmean(scores)), len(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--pieces", type=int, default=40)
    args = parser.parse_args()
    command = [args.binary, "serve", args.model]
    text = args.text.read_text()
    in_16_bits, count = perplexity(command, text, args.pieces)
    print(f"{'16 bits':21} {in_16_bits:.3f} over {count} tokens")
    too_costly = []
    for flag, bound in BOUNDS.items():
        narrow, _ = perplexity([*command, flag], text, args.pieces)
        print(f"{flag:21} {narrow:.3f}, {narrow / in_16_bits - 1:+.2%}")
        if narrow > (1 + bound) * in_16_bits:
            too_costly.append(f"{flag} is more than {bound:.0%} worse")
    if too_costly:
        raise SystemExit("; ".join(too_costly))


if __name__ == "__main__":
    main()
