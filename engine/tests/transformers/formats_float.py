"""FP8, MXFP4 and NVFP4. transformers decodes those that it can, and the rest follow their definitions."""

import dataclasses

import torch
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

E4M3_MAX, E2M1_MAX = 448, 6
E2M1_MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
E2M1 = torch.tensor(E2M1_MAGNITUDES + [-magnitude for magnitude in E2M1_MAGNITUDES])
BLOCK = 128
# For quantizing activations, which the engine does not do. Taken for a weight's scale, it would show.
INPUT_SCALE = 0.02


def to_e4m3(values):
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)


def to_e2m1(values):
    """The nearest codes."""
    return (values[..., None] - E2M1).abs().argmin(-1)


def pack_pairs(codes):
    return (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8)


def with_headroom(largest):
    """Large parts of random matrices have nearly one maximum, and a scale taken from the wrong part must show."""
    return largest * torch.empty_like(largest).uniform_(1, 4)


def in_blocks(weight):
    """As [rows of blocks, BLOCK, columns of blocks, BLOCK], with zeros beyond the edges."""
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % BLOCK, 0, -weight.shape[0] % BLOCK))
    return padded.unflatten(1, (-1, BLOCK)).unflatten(0, (-1, BLOCK))


@dataclasses.dataclass
class Fp8ByTensor:
    activation_scheme: str = "static"
    scale_dtype: torch.dtype = torch.float32

    def config(self, kept):
        return {"quant_method": "fp8", "activation_scheme": self.activation_scheme, "ignored_layers": kept}

    def encode(self, module, weight):
        scale = (with_headroom(weight.abs().max()) / E4M3_MAX).to(self.scale_dtype)
        stored = {"weight": to_e4m3(weight / scale), "weight_scale": scale}
        if self.activation_scheme == "static":
            stored["input_scale"] = torch.tensor(INPUT_SCALE)
        return stored, stored["weight"].float() * scale


@dataclasses.dataclass
class Fp8ByBlock:
    scale_dtype: torch.dtype = torch.float32

    def config(self, kept):
        return {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "fmt": "e4m3",
            "weight_block_size": [BLOCK, BLOCK],
            "modules_to_not_convert": kept,
        }

    def encode(self, module, weight):
        blocks = in_blocks(weight)
        scales = (with_headroom(blocks.abs().amax((1, 3))) / E4M3_MAX).to(self.scale_dtype)
        codes = to_e4m3(blocks / scales[:, None, :, None]).flatten(2).flatten(0, 1)
        # transformers decodes only whole blocks, so the padding is cut off afterwards.
        decoded = Fp8Dequantize(None).convert({"weight": codes, "weight_scale_inv": scales.float()})["weight"]
        num_outputs, num_inputs = weight.shape
        stored = {"weight": codes[:num_outputs, :num_inputs], "weight_scale_inv": scales}
        return stored, decoded[:num_outputs, :num_inputs]


class Mxfp4:
    """gpt-oss's experts. Their 16-bit tensors are [E, K, N], and the blocks are [E, N, K/32, 16]."""

    def config(self, kept):
        patterns = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        return {"quant_method": "mxfp4", "modules_to_not_convert": patterns}

    def encode(self, module, weight):
        groups = weight.mT.unflatten(-1, (-1, 32))
        exponents = (groups.abs().amax(-1) / E2M1_MAX).log2().ceil()
        blocks = pack_pairs(to_e2m1(groups / exponents.exp2()[..., None]))
        scales = (exponents + 127).to(torch.uint8)
        return {"blocks": blocks, "scales": scales}, convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)


@dataclasses.dataclass
class ModelOpt:
    # "FP8" or "NVFP4".
    quant_algo: str

    def config(self, kept):
        numbers = {"dynamic": False, "num_bits": 8, "type": "float"}
        if self.quant_algo == "NVFP4":
            numbers |= {"num_bits": 4, "group_size": 16}
        return {
            "quant_method": "modelopt",
            "quant_algo": self.quant_algo,
            "config_groups": {"group_0": {"weights": numbers, "input_activations": numbers, "targets": ["Linear"]}},
            "ignore": kept,
            "producer": {"name": "modelopt", "version": "0.35.0"},
        }

    def hf_quant_config(self, kept):
        quantization = {"quant_algo": self.quant_algo, "kv_cache_quant_algo": None, "exclude_modules": kept}
        if self.quant_algo == "NVFP4":
            quantization["group_size"] = 16
        return {"producer": {"name": "modelopt", "version": "0.35.0"}, "quantization": quantization}

    def encode(self, module, weight):
        if self.quant_algo == "FP8":
            return Fp8ByTensor().encode(module, weight)
        groups = weight.unflatten(1, (-1, 16))
        tensor_scale = with_headroom(weight.abs().max()) / (E2M1_MAX * E4M3_MAX)
        group_scales = to_e4m3(groups.abs().amax(-1) / E2M1_MAX / tensor_scale)
        scales = group_scales.float()[..., None] * tensor_scale
        codes = to_e2m1(groups / scales)
        stored = {
            "weight": pack_pairs(codes.flatten(1)),
            "weight_scale": group_scales,
            "weight_scale_2": tensor_scale,
            "input_scale": torch.tensor(INPUT_SCALE),
        }
        return stored, (E2M1[codes] * scales).flatten(1)
