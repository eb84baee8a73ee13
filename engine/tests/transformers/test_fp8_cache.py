"""`--kv-cache-dtype fp8` against transformers with a cache that rounds its keys and values to E4M3."""

import copy
import json

import torch
import transformers
from checkpoints import folder_of, model_of
from folders import FolderTest, edit_tensors, new_folder, serving, update_json
from formats_float import to_e4m3
from quantizers import quantized
from scoring import (
    CHUNKS,
    EMULATOR,
    mean_difference,
    needs_emulator,
    scores,
    short_scores,
    worst_difference,
    worst_without_near_ties,
)

FP8_CACHE = ["--kv-cache-dtype", "fp8"]
# Wider than those for a 16-bit cache: noise can tip a number to the next code, which is up to an eighth away.
CPU_BOUND, CUDA_BOUND = 0.03, 0.15
# For K and V of each layer. These clip at about 1 and 0.5, or leave only the coarse codes near 0, so that a scale
# that is ignored or misplaced shows. They are exact in bfloat16.
SCALES = [(5 / 2048, 320.0), (384.0, 5 / 4096)]
UNSCALED = [(1.0, 1.0)] * 4


class RoundingCache(transformers.DynamicCache):
    def __init__(self, config, scales):
        super().__init__(config=config)
        self.scales = scales

    def update(self, keys, values, layer, *arguments, **options):
        k_scale, v_scale = self.scales[layer]
        keys = to_e4m3(keys / k_scale).to(keys.dtype) * k_scale
        values = to_e4m3(values / v_scale).to(values.dtype) * v_scale
        return super().update(keys, values, layer, *arguments, **options)


def with_rounding_cache(model, scales):
    def add_cache(_, arguments, options):
        return arguments, options | {"cache": RoundingCache(model.config, scales)}

    model = copy.deepcopy(model)
    model.register_forward_pre_hook(add_cache, with_kwargs=True)
    return model


def folder_with_scales(name):
    """In the names, shapes and types that the checkpoint's format gives them."""
    folder = new_folder(copy_of=quantized(name).folder)
    scheme = {"dynamic": False, "num_bits": 8, "type": "float"}
    scales = {}
    for layer, (k_scale, v_scale) in enumerate(SCALES):
        attention = f"model.layers.{layer}.self_attn"
        if name.startswith("compressed"):
            scales[f"{attention}.k_scale"] = torch.tensor([k_scale], dtype=torch.bfloat16)
            scales[f"{attention}.v_scale"] = torch.tensor([v_scale], dtype=torch.bfloat16)
            scheme |= {"strategy": "tensor", "symmetric": True}
        else:
            scales[f"{attention}.k_proj.k_scale"] = torch.tensor(k_scale)
            scales[f"{attention}.v_proj.v_scale"] = torch.tensor(v_scale)
    edit_tensors(folder, lambda tensors: tensors | scales)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    update_json(folder / "config.json", quantization_config=config | {"kv_cache_scheme": scheme})
    return folder


class Fp8Cache(FolderTest):
    def test_keys_and_values_are_rounded_on_the_cpu(self):
        # Between them: heads of 64, 96 and 256, windows, sinks, and recurrent layers, whose state is not rounded.
        for name in ["llama-128", "phi3", "llama-wide-heads-128", "gpt-oss", "qwen3.5"]:
            reference = with_rounding_cache(model_of(name), UNSCALED)
            with self.subTest(name), serving(folder_of(name), *FP8_CACHE, *CHUNKS) as post:
                scored = scores(post)
                worst = worst_without_near_ties(reference, *scored)
                from_rounded, from_exact = mean_difference(reference, *scored), mean_difference(model_of(name), *scored)
                print(f"{name}: {worst:.4f}; on average {from_rounded:.4f}, unrounded {from_exact:.4f}")
                self.assertLess(worst, CPU_BOUND)
                self.assertLess(from_rounded, from_exact / 2)

    @needs_emulator
    def test_heads_of_each_size_match_on_the_emulator(self):
        for name in ["phi3", "phi4-mini", "llama-wide-heads-128"]:
            reference = with_rounding_cache(model_of(name), UNSCALED)
            with self.subTest(name), serving(folder_of(name), *FP8_CACHE, *EMULATOR) as post:
                worst = worst_difference(reference, *short_scores(post))
                print(f"{name}, emulated: {worst:.4f}")
                self.assertLess(worst, CUDA_BOUND)

    def assert_uses_scales(self, name, scored, bound):
        twin = quantized(name).twin
        worst = worst_difference(with_rounding_cache(twin, SCALES), *scored)
        print(f"{name}, with scales: {worst:.4f}")
        self.assertLess(worst, bound)
        exchanged = [(v_scale, k_scale) for k_scale, v_scale in SCALES]
        for wrong_scales in [UNSCALED, exchanged, SCALES[:1] * 2]:
            self.assertGreater(worst_difference(with_rounding_cache(twin, wrong_scales), *scored), bound)

    def test_the_checkpoints_scales_are_used_on_the_cpu(self):
        for name in ["compressed-fp8-tensor", "modelopt-fp8"]:
            with self.subTest(name), serving(folder_with_scales(name), *FP8_CACHE, *CHUNKS) as post:
                self.assert_uses_scales(name, scores(post), CPU_BOUND)

    @needs_emulator
    def test_the_checkpoints_scales_are_used_on_the_emulator(self):
        with serving(folder_with_scales("modelopt-fp8"), *FP8_CACHE, *EMULATOR) as post:
            self.assert_uses_scales("modelopt-fp8", short_scores(post), CUDA_BOUND)
