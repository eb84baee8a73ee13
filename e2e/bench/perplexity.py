#!/usr/bin/env python3
"""Compare a model's perplexity in 16 bits and in each narrower format, over pieces of 512 tokens of a text."""

import argparse
import math
import statistics
import subprocess
import tempfile
from pathlib import Path

from engine_process import serve

PIECE_TOKENS = 512
LLAMA_PEER = Path(__file__).with_name("llama_peer.sh")
# The most that each flag may add to the perplexity.
BOUNDS = {
    "--dtype=bfloat16": 0.003,
    "--quantization=int8": 0.01,
    "--quantization=int8 --dtype=bfloat16": 0.013,
    "--quantization=fp8": 0.03,
    "--kv-cache-dtype=fp8": 0.03,
}

# For each piece, the log-probability of every token but its first.
Scores = list[list[float]]


def score(command: list[str], text: str, pieces: int) -> Scores:
    scores = []
    with serve(command) as engine:
        tokens = engine.call("/tokenize", {"prompt": text})["tokens"]
        for start in range(0, len(tokens) - PIECE_TOKENS + 1, PIECE_TOKENS)[:pieces]:
            request = {"prompt": tokens[start : start + PIECE_TOKENS], "max_tokens": 1, "echo": True, "logprobs": 0}
            logprobs = engine.call("/v1/completions", request)["choices"][0]["logprobs"]
            scores.append(logprobs["token_logprobs"][1:PIECE_TOKENS])
    if not scores:
        raise SystemExit(f"the text has fewer than {PIECE_TOKENS} tokens")
    return scores


def perplexity(scores: Scores, skipped: int = 0) -> float:
    return math.exp(-statistics.fmean(logprob for piece in scores for logprob in piece[skipped:]))


def int4_is_no_worse_than_q4_0(in_16_bits: Scores, in_int4: Scores, text: str) -> bool:
    """llama.cpp scores only the second half of each piece. Its 16-bit figure shows that the two measure the same."""
    subprocess.run([LLAMA_PEER, "build"], check=True)
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        commands = ([str(LLAMA_PEER), "perplexity", name, file.name, str(len(in_int4))] for name in ("F16", "Q4_0"))
        f16, q4_0 = (float(subprocess.check_output(command)) for command in commands)
    ours_16, ours_4 = (perplexity(scores, skipped=PIECE_TOKENS // 2) for scores in (in_16_bits, in_int4))
    print(f"second halves: 16 bits {ours_16:.3f} and int4 {ours_4:.3f}; llama.cpp's F16 {f16:.3f} and Q4_0 {q4_0:.3f}")
    if not math.isclose(ours_16, f16, rel_tol=0.005):
        raise SystemExit("the two differ in 16 bits, so they did not score the same model on the same tokens")
    return ours_4 <= q4_0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--pieces", type=int, default=40)
    args = parser.parse_args()
    command = [args.binary, "serve", args.model]
    text = args.text.read_text()
    in_16_bits = score(command, text, args.pieces)
    print(f"{'16 bits':37} {perplexity(in_16_bits):.3f} over {sum(map(len, in_16_bits))} tokens")

    def score_with(flags: str) -> Scores:
        scores = score([*command, *flags.split()], text, args.pieces)
        print(
            f"{flags:37} {perplexity(scores):.3f}, {perplexity(scores) / perplexity(in_16_bits) - 1:+.2%}", flush=True
        )
        return scores

    too_costly = []
    for flags, bound in BOUNDS.items():
        if perplexity(score_with(flags)) > (1 + bound) * perplexity(in_16_bits):
            too_costly.append(f"{flags} is more than {bound:.1%} worse")
    if not int4_is_no_worse_than_q4_0(in_16_bits, score_with("--quantization=int4"), text):
        too_costly.append("--quantization=int4 is worse than llama.cpp's Q4_0")
    if too_costly:
        raise SystemExit("; ".join(too_costly))


if __name__ == "__main__":
    main()
