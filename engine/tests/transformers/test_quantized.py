"""Quantized checkpoints against transformers, which runs their decoded weights."""

import functools
import json

import checkpoints
import torch
from folders import FolderTest, edit_tensors, new_folder, serving, update_json, without
from quantizers import CASES, quantized
from scoring import (
    CHUNKS,
    CPU_BOUND,
    CUDA_BOUND,
    EMULATOR,
    needs_emulator,
    scores,
    short_scores,
    worst_difference,
    worst_without_near_ties,
)

# With int8 weights and one scale for each output, the CPU rounds activations to 8 bits too.
INT8_CASES = ["compressed-w8a8", "compressed-w8a8-experts", "compressed-w8a16-channel"]
INT8_BOUND = 0.2
# Each kind of weight once in dense layers and once in experts. How a file is read does not depend on the device.
EMULATED_CASES = [
    "fp8-tensor",
    "fp8-block-ragged",
    "fp8-block-experts",
    "awq",
    "awq-qwen3.5",
    "gptq-desc-act-experts",
    "gptq-8-bit-asymmetric",
    "gptq-8-bit-experts",
    "mxfp4",
    "modelopt-nvfp4-experts",
    "compressed-fp8-channel-experts",
    "compressed-w8a8-experts",
    "compressed-w4a16-actorder",
    "compressed-mxfp4",
]
MODULE = "model.layers.1.self_attn.k_proj"


def copy_with_config(name, **changes):
    folder = new_folder(copy_of=quantized(name).folder)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    update_json(folder / "config.json", quantization_config=config | changes)
    return folder


def copy_with_tensor(name, tensor_name, change):
    folder = new_folder(copy_of=quantized(name).folder)
    edit_tensors(folder, lambda tensors: tensors | {tensor_name: change(tensors[tensor_name]).contiguous()})
    return folder


def with_last(tensor, value):
    tensor.view(-1)[-1] = value
    return tensor


class StoredFormats(FolderTest):
    def test_each_format_matches_its_decoded_weights_on_the_cpu(self):
        for name in CASES:
            with self.subTest(name), serving(quantized(name).folder, *CHUNKS) as post:
                if name in INT8_CASES:
                    # Rounded activations can flip a router's near tie, as a GPU's can.
                    worst, bound = worst_without_near_ties(quantized(name).twin, *scores(post)), INT8_BOUND
                else:
                    worst, bound = worst_difference(quantized(name).twin, *scores(post)), CPU_BOUND
                print(f"{name}: {worst:.4f}")
                self.assertLess(worst, bound)

    @needs_emulator
    def test_each_kind_of_weight_matches_on_the_emulator(self):
        for name in EMULATED_CASES:
            with self.subTest(name), serving(quantized(name).folder, *EMULATOR) as post:
                worst = worst_without_near_ties(quantized(name).twin, *short_scores(post))
                print(f"{name}, emulated: {worst:.4f}")
                self.assertLess(worst, CUDA_BOUND)

    def test_the_flag_may_repeat_what_the_checkpoint_says(self):
        for name, method in [("awq", "awq"), ("fp8-block-ragged", "fp8")]:
            with self.subTest(name), serving(quantized(name).folder, "--quantization", method) as post:
                self.assertLess(worst_difference(quantized(name).twin, *scores(post)), CPU_BOUND)

    def test_the_older_key_of_compressed_tensors_is_read(self):
        checkpoint = quantized("compressed-w4a16")
        folder = new_folder(copy_of=checkpoint.folder)
        keys = json.loads((folder / "config.json").read_text())["quantization_config"]
        update_json(folder / "config.json", quantization_config=None, compression_config=keys)
        with serving(folder) as post:
            self.assertLess(worst_difference(checkpoint.twin, *scores(post)), CPU_BOUND)


class Refusals(FolderTest):
    def test_a_variant_that_is_not_implemented_is_refused_by_name(self):
        sparse = {"format": "sparse-24-bitmask", "sparsity_structure": "2:4", "targets": ["Linear"], "ignore": []}
        rotation = {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": "input"}]}
        for name, changes, cause in [
            ("awq", {"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
            ("awq", {"version": "gemv"}, "gemv"),
            ("gptq", {"dynamic": {"+:.*down_proj": {"bits": 8}}}, "dynamic has settings"),
            ("gptq", {"bits": 3}, r"\bbits\b"),
            ("gptq", {"checkpoint_format": "marlin"}, "marlin"),
            ("compressed-fp8-tensor", {"sparsity_config": sparse}, "sparsity_config|sparse-24-bitmask"),
            ("compressed-w4a16", {"transform_config": {"config_groups": {"u": rotation}}}, "transform_config"),
        ]:
            with self.subTest(cause):
                self.assert_refused(cause, copy_with_config(name, **changes))

    def test_a_scale_of_the_wrong_shape_is_refused(self):
        for name, part, change in [
            ("fp8-block-ragged", "weight_scale_inv", lambda scales: scales[:, :-1]),
            ("awq", "scales", lambda scales: scales.T),
            ("compressed-fp8-channel", "weight_scale", lambda scales: scales[:-1]),
            ("modelopt-nvfp4", "weight_scale", lambda scales: scales[:, ::2]),
        ]:
            with self.subTest(name):
                self.assert_refused(f"{MODULE}.{part}", copy_with_tensor(name, f"{MODULE}.{part}", change))

    def test_a_missing_scale_is_refused(self):
        for name, tensor_name in [
            ("fp8-tensor", f"{MODULE}.weight_scale"),
            ("gptq", f"{MODULE}.scales"),
            ("modelopt-nvfp4", f"{MODULE}.weight_scale_2"),
            ("compressed-nvfp4", f"{MODULE}.weight_global_scale"),
            ("mxfp4", "model.layers.1.mlp.experts.down_proj_scales"),
        ]:
            folder = new_folder(copy_of=quantized(name).folder)
            edit_tensors(folder, without(tensor_name))
            with self.subTest(name):
                self.assert_refused(tensor_name, folder)

    def test_a_group_index_out_of_range_is_refused(self):
        tensor_name = "model.layers.1.mlp.down_proj.g_idx"
        # Its 192 inputs are in 6 groups.
        for group in [6, -1]:
            folder = copy_with_tensor("gptq-desc-act", tensor_name, functools.partial(with_last, value=group))
            with self.subTest(group=group):
                self.assert_refused(tensor_name, folder)

    def test_an_fp8_code_that_means_nan_is_refused(self):
        def with_nan(weight, code):
            return with_last(weight.view(torch.uint8), code).view(weight.dtype)

        for name, tensor_name, code in [
            ("fp8-tensor", f"{MODULE}.weight", 0x7F),
            ("fp8-block-ragged", f"{MODULE}.weight", 0xFF),
            ("modelopt-nvfp4", f"{MODULE}.weight_scale", 0x7F),
        ]:
            with self.subTest(name):
                self.assert_refused(
                    tensor_name, copy_with_tensor(name, tensor_name, functools.partial(with_nan, code=code))
                )

    def test_quantized_tensors_without_a_config_are_refused(self):
        for name in ["fp8-tensor", "awq", "compressed-w8a8"]:
            folder = new_folder(copy_of=quantized(name).folder)
            update_json(folder / "config.json", quantization_config=None)
            with self.subTest(name):
                self.assert_refused("quantization_config", folder)

    def test_codes_that_were_widened_and_kept_their_scale_are_refused(self):
        folder = copy_with_tensor("fp8-tensor", f"{MODULE}.weight", lambda weight: weight.bfloat16())
        self.assert_refused(f"{MODULE}.weight_scale", folder)

    def test_all_experts_in_one_fp8_tensor_are_refused(self):
        folder = new_folder(copy_of=checkpoints.folder_of(CASES["mxfp4"].recipe))
        update_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
        name = "model.layers.0.mlp.experts.gate_up_proj"
        edit_tensors(folder, lambda tensors: tensors | {name: tensors[name].to(torch.float8_e4m3fn)})
        self.assert_refused(f"{name} holds all experts", folder)

    def test_a_flag_that_contradicts_the_checkpoint_is_refused(self):
        self.assert_refused("(?is)awq.*gptq|gptq.*awq", quantized("gptq").folder, "--quantization", "awq")
