"""The engine's log-probabilities, and how far they are from those of a model in transformers."""

import concurrent.futures
import contextlib
import os
import random
import statistics
import unittest

import checkpoints
import torch
from checkpoints import VOCAB_SIZE

CPU_BOUND, CUDA_BOUND = 0.01, 0.15
# Between a router's logits.
NEAR_TIE = 0.1
# Longer than every window, than a chunk, and than Phi's original context.
PROMPT = random.Random(0).choices(range(3, VOCAB_SIZE), k=90)
CHUNKS = ["--max-num-batched-tokens", "50"]
EMULATOR = ["--device", "cuda", "--max-num-seqs", "4", "--num-gpu-blocks-override", "32"]

torch.set_grad_enabled(False)

needs_emulator = unittest.skipUnless(
    "INFLIGHT_REQUIRE_CUDA" in os.environ, "it needs the stand-in driver; `make test` runs it there"
)


def token_of(text):
    return int(text.strip().removeprefix("t"))


def reply(post, prompt, num_tokens=8, **options):
    options = {"temperature": 0, "logprobs": 5} | options
    return post("/v1/completions", prompt=prompt, max_tokens=num_tokens, ignore_eos=True, **options)


def scores(post, prompt=PROMPT, num_tokens=8, **options):
    """The tokens of a prompt and its greedy reply, and the five likeliest in the place of each but the first."""
    logprobs = reply(post, prompt, num_tokens, echo=True, **options)["choices"][0]["logprobs"]
    return [token_of(text) for text in logprobs["tokens"]], logprobs["top_logprobs"][1:]


def differences(model, tokens, likeliest):
    """The largest at each position."""
    expected = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)
    return [
        max(abs(logprob - expected[position, token_of(text)].item()) for text, logprob in of_position.items())
        for position, of_position in enumerate(likeliest)
    ]


def worst_difference(model, tokens, likeliest):
    return max(differences(model, tokens, likeliest))


def differences_without_near_ties(model, tokens, likeliest):
    """Leaves out each position at which bf16 could send the token to another expert."""
    near_ties = set()

    def note_near_ties(router, _, outputs):
        # Gemma's gives probabilities, and the others logits.
        logits = outputs[0].log() if "Gemma" in type(router).__name__ else outputs[0]
        best = logits.topk(checkpoints.TOP_K + 1).values
        near_ties.update((best[:, -2] - best[:, -1] < NEAR_TIE).nonzero().flatten().tolist())

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if type(module).__name__.endswith("Router"):
                hooks.enter_context(module.register_forward_hook(note_near_ties))
        found = differences(model, tokens, likeliest)
    return [difference for position, difference in enumerate(found) if position not in near_ties]


def all_at_once(function, arguments):
    with concurrent.futures.ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(function, arguments))


def short_scores(post, **options):
    """For the emulator, which is slow: one step of prefill, and two of decoding."""
    return scores(post, PROMPT[:36], num_tokens=3, **options)


def worst_without_near_ties(model, tokens, likeliest):
    found = differences_without_near_ties(model, tokens, likeliest)
    assert len(found) > len(likeliest) / 2, "too many positions have near ties"
    return max(found)


def mean_difference(model, tokens, likeliest):
    """For effects so small that the worst position would show only the noise of rounding."""
    return statistics.mean(differences_without_near_ties(model, tokens, likeliest))
