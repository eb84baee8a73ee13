"""Tiny checkpoints in each stored format, each with a twin: a float32 model of the weights that it decodes to.

A format has two methods. `config(kept)` gives the `quantization_config`, given the modules that stay in 16 bits.
`encode(module, weight)` gives a module's stored tensors, by the last part of their names, and its decoded weight.
"""

import dataclasses
import functools
import re
from pathlib import Path

import checkpoints
import torch
from folders import edit_tensors, new_folder, update_json
from formats_compressed import Compressed, CompressedWithActorder
from formats_float import Fp8ByBlock, Fp8ByTensor, ModelOpt, Mxfp4
from formats_integer import Awq, Gptq
from safetensors.torch import load_file

# The decoder's projections, but for Qwen3.5's `in_proj_a` and `in_proj_b`, which are too narrow to pack.
PROJECTIONS = r"^(?!.*(visual|vision)).*\.layers\..*(_proj|in_proj_qkv|in_proj_z|\.w[123])$"


@dataclasses.dataclass
class Case:
    recipe: str
    format: object
    # Finds the projections that stay in 16 bits.
    keep: str | None = None
    # Of all that is not quantized.
    dtype: torch.dtype = torch.bfloat16
    # As older modelopt did.
    only_hf_quant_config: bool = False

    def quantizes(self, module):
        return re.search(PROJECTIONS, module) and not (self.keep and re.search(self.keep, module))


F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
CASES = {
    "fp8-tensor": Case("qwen2-128", Fp8ByTensor()),
    "fp8-tensor-experts": Case("mixtral-64", Fp8ByTensor("dynamic", BF16)),
    "fp8-block": Case("qwen3-256", Fp8ByBlock()),
    "fp8-block-ragged": Case("qwen2-160", Fp8ByBlock(BF16)),
    "fp8-block-experts": Case("qwen3-moe-160", Fp8ByBlock()),
    "fp8-block-qwen3.5": Case("qwen3.5-moe-64", Fp8ByBlock(BF16)),
    "fp8-block-phi3": Case("phi3-192", Fp8ByBlock()),
    "awq": Case("qwen2-128", Awq(64), dtype=F16),
    "awq-128": Case("qwen3-256", Awq(128, BF16, version="GEMM")),
    "awq-experts": Case("qwen3-moe-64", Awq(32), dtype=F16),
    "awq-qwen3.5": Case("qwen3.5-64", Awq(32), keep=r"layers\.0\."),
    "awq-phi3": Case("phi3-192", Awq(64), dtype=F16),
    "gptq": Case("qwen2-128", Gptq(4, 64), dtype=F16),
    "gptq-asymmetric": Case("qwen3-256", Gptq(4, 128, sym=False), dtype=F16),
    "gptq-v2": Case("qwen2-128", Gptq(4, 32, sym=False, checkpoint_format="gptq_v2", scale_dtype=BF16)),
    "gptq-one-group": Case("qwen2-160", Gptq(4, -1, sym=False), dtype=F16),
    "gptq-short-last-group": Case("qwen2-160", Gptq(4, 128), dtype=F16),
    "gptq-desc-act": Case("llama-128", Gptq(4, 32, desc_act=True, checkpoint_format=None), dtype=F16),
    "gptq-desc-act-experts": Case("mixtral-64", Gptq(4, 32, sym=False, desc_act=True), dtype=F16),
    "gptq-desc-act-qwen3.5": Case("qwen3.5-moe-64", Gptq(4, 32, desc_act=True)),
    "gptq-8-bit": Case("qwen2-128", Gptq(8, 64), dtype=F16),
    "gptq-8-bit-asymmetric": Case("qwen2-128", Gptq(8, 32, sym=False, desc_act=True), dtype=F16),
    "gptq-8-bit-experts": Case("qwen3-moe-64", Gptq(8, 32), dtype=F16),
    "mxfp4": Case("gpt-oss-96", Mxfp4(), keep="self_attn"),
    "modelopt-fp8": Case("qwen2-128", ModelOpt("FP8")),
    "modelopt-fp8-older": Case("llama-128", ModelOpt("FP8"), only_hf_quant_config=True),
    "modelopt-nvfp4": Case("qwen2-160", ModelOpt("NVFP4")),
    "modelopt-nvfp4-older": Case("llama-128", ModelOpt("NVFP4"), keep="self_attn", only_hf_quant_config=True),
    "modelopt-nvfp4-experts": Case("qwen3-moe-64", ModelOpt("NVFP4")),
    "compressed-fp8-tensor": Case("qwen2-128", Compressed("FP8")),
    "compressed-fp8-channel": Case("qwen2-160", Compressed("FP8_DYNAMIC", F32), keep=r"1\.mlp\.down_proj"),
    "compressed-fp8-channel-gemma3": Case("gemma3-64", Compressed("FP8_DYNAMIC")),
    "compressed-fp8-channel-experts": Case("qwen3-moe-64", Compressed("FP8_DYNAMIC")),
    "compressed-fp8-block": Case("qwen3-256", Compressed("FP8_BLOCK")),
    "compressed-fp8-block-ragged": Case("qwen2-160", Compressed("FP8_BLOCK")),
    "compressed-w8a8": Case("qwen2-128", Compressed("W8A8")),
    "compressed-w8a8-experts": Case("qwen3-moe-64", Compressed("W8A8", F16), dtype=F16),
    "compressed-w4a16": Case("qwen3-256", Compressed("W4A16", actorder="weight")),
    "compressed-w4a16-asymmetric": Case("qwen2-128", Compressed("W4A16_ASYM", F16, group_size=64), dtype=F16),
    "compressed-w4a16-channel": Case("qwen2-160", Compressed("W4A16", F32, strategy="channel", group_size=None)),
    "compressed-w4a16-qwen3.5": Case("qwen3.5-moe-64", Compressed("W4A16_ASYM", group_size=32), keep="shared_expert"),
    "compressed-w4a16-actorder": Case("phi3-192", CompressedWithActorder("W4A16", group_size=64)),
    "compressed-w4a16-actorder-experts": Case("qwen3-moe-64", CompressedWithActorder("W4A16_ASYM", group_size=32)),
    "compressed-w8a16": Case("qwen2-128", Compressed("W8A16", strategy="group", group_size=64)),
    "compressed-w8a16-channel": Case("qwen2-128", Compressed("W8A16", strategy="channel", group_size=None)),
    "compressed-nvfp4": Case("qwen2-160", Compressed("NVFP4")),
    "compressed-nvfp4-experts": Case("qwen3-moe-64", Compressed("NVFP4A16")),
    "compressed-mxfp4": Case("qwen2-160", Compressed("MXFP4A16")),
}


@dataclasses.dataclass
class Quantized:
    folder: Path
    twin: torch.nn.Module


@functools.cache
def quantized(name):
    """Shared by all tests: copy the folder or the twin before changing it."""
    case = CASES[name]
    original = checkpoints.folder_of(case.recipe)
    stored, decoded, kept = encode_tensors(case, load_file(original / "model.safetensors"))

    folder = new_folder(copy_of=original)
    edit_tensors(folder, lambda _: stored)
    update_json(folder / "config.json", dtype=str(case.dtype).removeprefix("torch."))
    if isinstance(case.format, ModelOpt):
        update_json(folder / "hf_quant_config.json", **case.format.hf_quant_config(kept))
    if not case.only_hf_quant_config:
        update_json(folder / "config.json", quantization_config=case.format.config(kept))

    # Through a folder, since the names in a checkpoint are not those in memory.
    twin_folder = new_folder(copy_of=original)
    edit_tensors(twin_folder, lambda _: decoded)
    model_class = type(checkpoints.model_of(case.recipe))
    return Quantized(folder, model_class.from_pretrained(twin_folder, dtype=F32, attn_implementation="eager"))


def encode_tensors(case, tensors):
    """Gives the checkpoint's tensors, the twin's, and the names of the linear modules that stay in 16 bits."""
    torch.manual_seed(0)
    stored, decoded, kept = {}, {}, {"lm_head"}
    for name, tensor in tensors.items():
        module = name.removesuffix(".weight")
        if case.quantizes(module):
            parts, decoded[name] = case.format.encode(module, tensor.float())
            # gpt-oss's experts are no modules: `down_proj` becomes `down_proj_blocks`.
            separator = "." if name.endswith(".weight") else "_"
            for part, value in parts.items():
                stored[module + separator + part] = value.contiguous()
        else:
            stored[name] = decoded[name] = tensor.to(case.dtype)
            if tensor.dim() == 2 and name.endswith(".weight") and "embed" not in name:
                kept.add(module)
    return stored, {name: tensor.float().contiguous() for name, tensor in decoded.items()}, sorted(kept)
