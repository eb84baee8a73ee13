"""`--quantization` on a 16-bit checkpoint against transformers, which runs weights rounded in the same way."""

import copy
import functools

import checkpoints
import torch
from folders import FolderTest, new_folder, serving
from formats_float import E4M3_MAX, to_e4m3
from scoring import (
    CPU_BOUND,
    CUDA_BOUND,
    EMULATOR,
    mean_difference,
    needs_emulator,
    scores,
    short_scores,
    worst_difference,
    worst_without_near_ties,
)

RECIPES = ["llama-128", "qwen3-moe-64"]
# The CPU's int8 also rounds the activations, the embedding, the head and the routers.
CPU_INT8_BOUND = 0.35
# 251 is prime, so no smaller weight falls halfway between two codes, where two right ways of rounding may differ.
OUTLIERS = torch.tensor([251 / 32, -251 / 64, 251 / 128])


def projections(model):
    """Each is [N, K], or [E, N, K] for a layer's experts."""
    return [tensor for name, tensor in model.state_dict().items() if "_proj" in name]


@functools.cache
def with_outliers(recipe):
    """Gives a model and its folder. Outliers make int8 coarse: without them it would hide in bf16's noise."""
    model = copy.deepcopy(checkpoints.model_of(recipe))
    # The first input of each projection is made 0, so the outliers set the scales and add nothing to the outputs.
    for name, tensor in model.state_dict().items():
        if name.endswith("layernorm.weight"):
            tensor[0] = 0
    for weight in projections(model):
        weight[..., 0, :] = 0
        weight[..., 0] = OUTLIERS[torch.arange(weight.shape[-2]) % len(OUTLIERS)]
    folder = new_folder()
    checkpoints.save(model, folder)
    return model, folder


def rounded(model, method):
    twin = copy.deepcopy(model)
    for weight in projections(twin):
        largest = weight.abs().amax(-1, keepdim=True)
        if method == "fp8":
            scales = largest / E4M3_MAX
            weight.copy_(to_e4m3(weight / scales).float() * scales)
        else:
            scales = largest / 127
            weight.copy_((weight / scales).round() * scales)
    return twin


class QuantizedAtLoad(FolderTest):
    def assert_rounds(self, method, flags, score, worst_of, bound):
        for recipe in RECIPES:
            model, folder = with_outliers(recipe)
            twin = rounded(model, method)
            with self.subTest(recipe), serving(folder, "--quantization", method, *flags) as post:
                scored = score(post)
                worst = worst_of(twin, *scored)
                from_twin, from_original = mean_difference(twin, *scored), mean_difference(model, *scored)
                print(f"{recipe}, {method}: {worst:.4f}; on average {from_twin:.4f}, unrounded {from_original:.4f}")
                self.assertLess(worst, bound)
                self.assertLess(from_twin, from_original / 2)

    def test_fp8_on_the_cpu_has_a_scale_for_each_output(self):
        self.assert_rounds("fp8", [], scores, worst_difference, CPU_BOUND)

    def test_int8_on_the_cpu_has_a_scale_for_each_output(self):
        self.assert_rounds("int8", [], scores, worst_without_near_ties, CPU_INT8_BOUND)

    @needs_emulator
    def test_fp8_on_the_emulator_has_a_scale_for_each_output(self):
        self.assert_rounds("fp8", EMULATOR, short_scores, worst_without_near_ties, CUDA_BOUND)

    @needs_emulator
    def test_int8_on_the_emulator_has_a_scale_for_each_output(self):
        self.assert_rounds("int8", EMULATOR, short_scores, worst_without_near_ties, CUDA_BOUND)

    @needs_emulator
    def test_int4_on_the_emulator_finds_the_codes_of_weights_that_lie_near_them(self):
        generator = torch.Generator().manual_seed(0)
        model, twin = (copy.deepcopy(checkpoints.model_of(RECIPES[0])) for _ in range(2))
        for weight, twin_weight in zip(projections(model), projections(twin), strict=True):
            groups = weight.view(-1, 32)
            steps = groups.abs().amax(-1, keepdim=True) / 8
            codes = (groups / steps).round().clamp(-7, 7)
            noise = 0.5 * (torch.rand(groups.shape, generator=generator) - 0.5)
            # The largest weight of each group says what its step is.
            codes[:, 0], noise[:, 0] = -8, 0
            twin_weight.copy_((codes * steps).view_as(weight))
            groups.copy_((codes + noise) * steps)
        folder = new_folder()
        checkpoints.save(model, folder)
        with serving(folder, "--quantization", "int4", *EMULATOR) as post:
            scored = short_scores(post)
        self.assertLess(worst_difference(twin, *scored), CUDA_BOUND)
        self.assertLess(mean_difference(twin, *scored), mean_difference(model, *scored) / 2)
