"""Each family's arithmetic against transformers, and its replies under every schedule."""

import functools
import re
import unittest

import checkpoints
import torch
from checkpoints import RECIPES, folder_of, model_of
from folders import serving
from scoring import (
    CHUNKS,
    CPU_BOUND,
    CUDA_BOUND,
    EMULATOR,
    PROMPT,
    all_at_once,
    differences_without_near_ties,
    needs_emulator,
    reply,
    scores,
    token_of,
    worst_difference,
)


def num_cached(post, prompt, num_tokens=1):
    return reply(post, prompt, num_tokens)["usage"]["prompt_tokens_details"]["cached_tokens"]


class Families(unittest.TestCase):
    def test_each_form_of_each_family_matches_on_the_cpu(self):
        for name in RECIPES:
            for form in ["saved", "as in memory", "published"]:
                with self.subTest(name, form=form), serving(folder_of(name, form), *CHUNKS) as post:
                    worst = worst_difference(model_of(name), *scores(post))
                    print(f"{name}, {form}: {worst:.4f}")
                    self.assertLess(worst, CPU_BOUND)

    @needs_emulator
    def test_each_family_matches_on_the_emulator(self):
        for name in RECIPES:
            with self.subTest(name), serving(folder_of(name), *CHUNKS, *EMULATOR) as post:
                # Three at once, so that steps mix prefill with decoding and decode steps are padded.
                replies = all_at_once(functools.partial(scores, post), [PROMPT, PROMPT[40:], PROMPT[5:45]])
                found = [it for scored in replies for it in differences_without_near_ties(model_of(name), *scored)]
                num_positions = sum(len(likeliest) for _, likeliest in replies)
                print(f"{name}, emulated: {max(found):.4f} at {len(found)} of {num_positions} positions")
                self.assertLess(max(found), CUDA_BOUND)
                self.assertGreater(len(found), num_positions * 2 / 3)

    def test_a_fault_in_any_tensor_or_setting_would_be_noticed(self):
        for name, recipe in RECIPES.items():
            model = model_of(name)
            with serving(folder_of(name)) as post:
                scored = scores(post)
            tensors = checkpoints.decoder_tensors(model)
            # The same tensor of all layers at once.
            for kind in sorted({re.sub(r"\.\d+\.", ".", tensor_name) for tensor_name in tensors}):
                of_kind = [it for tensor_name, it in tensors.items() if re.sub(r"\.\d+\.", ".", tensor_name) == kind]
                originals = [tensor.clone() for tensor in of_kind]
                for tensor in of_kind:
                    tensor.copy_(tensor.flip(0) if len(tensor) > 1 else torch.ones_like(tensor))
                worst = worst_difference(model, *scored)
                for tensor, original in zip(of_kind, originals, strict=True):
                    tensor.copy_(original)
                with self.subTest(name, tensor=kind):
                    self.assertGreater(worst, CPU_BOUND)
            for fault in recipe.faults:
                faulty = checkpoints.build(recipe, **fault)
                faulty.load_state_dict(model.state_dict())
                with self.subTest(name, fault=fault):
                    self.assertGreater(worst_difference(checkpoints.as_served(faulty), *scored), CPU_BOUND)

    def test_long_rope_takes_its_short_factors_if_the_context_is_the_original(self):
        with serving(folder_of("phi4-mini"), "--max-model-len", "32") as post:
            self.assertLess(worst_difference(model_of("phi4-mini"), *scores(post, PROMPT[:24])), CPU_BOUND)

    def test_a_reply_is_the_same_alone_batched_chunked_cached_and_preempted(self):
        prompts = [PROMPT[:length] for length in (41, 50, 66, 70, 3)]
        cramped = ["--max-model-len", "128", "--num-gpu-blocks-override", "9", "--max-num-batched-tokens", "13"]
        for name in RECIPES:

            def choices(post, prompt):
                return reply(post, prompt, 56, temperature=0.9, seed=len(prompt), logprobs=2)["choices"]

            with serving(folder_of(name), "--max-model-len", "128", "--no-enable-prefix-caching") as post:
                alone = [choices(post, prompt) for prompt in prompts]
            with self.subTest(name), serving(folder_of(name), *cramped) as post:
                for _ in range(2):
                    self.assertEqual(all_at_once(functools.partial(choices, post), prompts), alone)
                self.assertGreater(post.metric("vllm:num_preemptions_total"), 0)
                self.assertGreater(post.metric("vllm:prefix_cache_hits_total"), 0)

    def test_the_next_turn_of_a_chat_is_a_hit_with_recurrent_layers_or_windows(self):
        for name in ["qwen3.5", "gemma3"]:
            with self.subTest(name), serving(folder_of(name), "--enable-prompt-tokens-details") as post:
                answer = [token_of(text) for text in reply(post, PROMPT, 40)["choices"][0]["logprobs"]["tokens"]]
                # The last token of a reply is never computed, which leaves 129.
                self.assertEqual(num_cached(post, PROMPT + answer + [7] * 10), 128)
                # A template may drop the thought, and the four tokens with which the prompt opened it.
                self.assertEqual(num_cached(post, PROMPT[:-4] + answer[20:] + [7] * 10), 80)

    def test_a_shared_beginning_is_a_hit_for_recurrent_layers_from_its_third_use(self):
        with serving(folder_of("qwen3.5"), "--enable-prompt-tokens-details") as post:
            self.assertEqual([num_cached(post, PROMPT[:50] + [token] * 60) for token in (5, 6, 7)], [0, 0, 48])
