"""AWQ and GPTQ, from their definitions. `quantizers.py` says what a format provides."""

import dataclasses
import random
import re

import torch

AWQ_COLUMN_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
# The names of modules that read the same input.
SIBLINGS = [r"\.[qkv]_proj$", r"\.(gate|up)_proj$", r"\.w[13]$", r"\.in_proj_\w+$"]


def groups_in_order(num_inputs, group_size):
    """The group of each input."""
    return torch.arange(num_inputs) // (num_inputs if group_size == -1 else group_size)


def scattered(groups, module):
    """A quantizer groups inputs by the size of their activations, so modules with one input get one order."""
    source = module
    for index, siblings in enumerate(SIBLINGS):
        source = re.sub(siblings, f".input{index}", source)
    return groups[random.Random(source).sample(range(len(groups)), len(groups))]


def round_by_group(weight, groups, bits, symmetric, scale_dtype):
    """Gives codes [N, K], zeros and scales [N, groups], and the weight that they stand for."""
    largest_code = 2**bits - 1
    members = [weight[:, groups == group] for group in groups.unique()]
    low = torch.stack([member.amin(1) for member in members], 1)
    high = torch.stack([member.amax(1) for member in members], 1)
    if symmetric:
        scales = (2 * torch.maximum(-low, high) / largest_code).to(scale_dtype)
        zeros = torch.full_like(low, 2 ** (bits - 1))
    else:
        scales = ((high - low) / largest_code).to(scale_dtype)
        zeros = (-low / scales).round().clamp(0, largest_code)
        # Random weights give no zero of 0, which GPTQ stores in a way of its own.
        zeros[3, 0] = 0
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, largest_code)
    return codes.long(), zeros.long(), scales, (codes - zeros[:, groups]) * scales[:, groups]


def pack_rows(codes, bits, order=None):
    """Neighbours in a row share an int32, starting at its lowest bits."""
    words = codes.unflatten(1, (-1, 32 // bits))
    if order:
        words = words[..., order]
    return (words << torch.arange(0, 32, bits)).sum(-1).to(torch.int32)


@dataclasses.dataclass
class Awq:
    group_size: int
    scale_dtype: torch.dtype = torch.float16
    # Older checkpoints have it in capitals.
    version: str = "gemm"

    def config(self, kept):
        return {
            "quant_method": "awq",
            "bits": 4,
            "group_size": self.group_size,
            "version": self.version,
            "zero_point": True,
            "modules_to_not_convert": [module for module in kept if module != "lm_head"] or None,
        }

    def encode(self, module, weight):
        groups = groups_in_order(weight.shape[1], self.group_size)
        codes, zeros, scales, decoded = round_by_group(weight, groups, 4, False, self.scale_dtype)
        stored = {
            "qweight": pack_rows(codes.T, 4, AWQ_COLUMN_ORDER),
            "qzeros": pack_rows(zeros.T, 4, AWQ_COLUMN_ORDER),
            "scales": scales.T,
        }
        return stored, decoded


@dataclasses.dataclass
class Gptq:
    bits: int
    group_size: int
    sym: bool = True
    desc_act: bool = False
    # None is a checkpoint of AutoGPTQ, which had no such key.
    checkpoint_format: str | None = "gptq"
    scale_dtype: torch.dtype = torch.float16

    def config(self, kept):
        config = {
            "quant_method": "gptq",
            "bits": self.bits,
            "group_size": self.group_size,
            "sym": self.sym,
            "desc_act": self.desc_act,
        }
        if not self.checkpoint_format:
            return config | {"damp_percent": 0.1, "true_sequential": True, "model_file_base_name": "model"}
        return config | {
            "checkpoint_format": self.checkpoint_format,
            "lm_head": False,
            "pack_dtype": "int32",
            "dynamic": {"lm_head": {}, "-:.*visual.*": {}},
            "meta": {"quantizer": ["gptqmodel:2.2.0"], "damp_percent": 0.01, "static_groups": False},
        }

    def encode(self, module, weight):
        groups = groups_in_order(weight.shape[1], self.group_size)
        if self.desc_act:
            groups = scattered(groups, module)
        codes, zeros, scales, decoded = round_by_group(weight, groups, self.bits, self.sym, self.scale_dtype)
        # The sum in `pack_rows` makes a -1 borrow from its neighbour, as in GPTQModel.
        stored_zeros = zeros if self.checkpoint_format == "gptq_v2" else zeros - 1
        stored = {
            "qweight": pack_rows(codes, self.bits).T,
            "qzeros": pack_rows(stored_zeros.T, self.bits),
            "scales": scales.T,
            "g_idx": groups.int(),
        }
        if not self.checkpoint_format:
            # AutoGPTQ writes a bias even for a layer that has none.
            stored["bias"] = torch.zeros(len(weight), dtype=torch.float16)
        return stored, decoded
