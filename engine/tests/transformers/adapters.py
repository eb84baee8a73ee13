"""LoRA adapters that peft makes for the tiny checkpoints, each with the model that peft loads from its files."""

import copy
import dataclasses
import functools
import warnings
import zlib
from pathlib import Path

import checkpoints
import peft
import quantizers
import torch
from folders import edit_tensors, new_folder

WEIGHTS = "adapter_model.safetensors"
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
DEFAULTS = {"task_type": "CAUSAL_LM", "r": 16, "lora_alpha": 32, "lora_dropout": 0.05, "target_modules": "all-linear"}
# A key must match whole parts at the end of a module's name, so "proj" matches nothing. The first match wins.
PATTERNS = {
    "r": 8,
    "rank_pattern": {"v_proj": 16, r"layers\.1\.mlp\.(up|down)_proj": 4},
    "alpha_pattern": {r"^model\.layers\.0\.self_attn\.q_proj": 4, "down_proj": 12.5, "proj": 1, "q_proj": 64},
}
warnings.filterwarnings("ignore", "The following alpha_pattern keys did not match")


@dataclasses.dataclass
class Case:
    # A recipe of `checkpoints`, or a case of `quantizers`.
    base: str
    settings: dict = dataclasses.field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    # A part of the tensors' names, and what takes its place in the file that the engine gets.
    rename: tuple[str, str] | None = None


CASES = {
    "all-linear": Case("qwen2-128"),
    "q-and-v": Case("qwen2-128", {"target_modules": ["q_proj", "v_proj"], "r": 8}, torch.bfloat16),
    "one-layer": Case("qwen2-128", {"target_modules": r".*\.1\.(self_attn\.k|mlp\.up)_proj"}, torch.float16),
    "rslora": Case("qwen2-128", {"use_rslora": True, "lora_alpha": 8}, torch.bfloat16),
    "patterns": Case("qwen2-128", PATTERNS),
    "rslora-patterns": Case("qwen2-128", PATTERNS | {"use_rslora": True}),
    "rank-5": Case("qwen2-128", {"r": 5, "init_lora_weights": "gaussian"}),
    "rank-40": Case("llama-128", {"r": 40}),
    # Its widths, 40 and 56, are no multiples of 16.
    "granite": Case("granite"),
    "phi3": Case("phi3"),
    # These also adapt the vision tower, which the engine does not run.
    "qwen3.5": Case("qwen3.5"),
    "gemma3": Case("gemma3-64"),
    # As transformers 4 named the modules.
    "gemma3-older": Case("gemma3-64", rename=(".model.language_model.", ".language_model.model.")),
    # As when only the decoder was loaded for training.
    "qwen3.5-decoder": Case("qwen3.5", {"target_modules": ["q_proj", "in_proj_z"]}, rename=(".language_model.", ".")),
    "qwen3-moe": Case("qwen3-moe-renormalised", {"target_modules": ATTENTION}),
    "gpt-oss": Case("gpt-oss", {"target_modules": ATTENTION}),
    "over-fp8": Case("fp8-block-ragged"),
    "over-awq": Case("awq"),
    # The adapter must get its inputs in their first order, whatever the base does with them.
    "over-gptq-desc-act": Case("gptq-desc-act"),
}


@dataclasses.dataclass
class Adapter:
    base_folder: Path
    base: torch.nn.Module
    folder: Path
    adapted: torch.nn.Module


def save_random_adapter(base, settings, dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**DEFAULTS | settings))
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.Linear):
            # B starts at 0. This makes each update about a third the size of the layer's own output.
            weight = module.lora_B["default"].weight
            weight.data.normal_(0, 0.5 / module.scaling["default"] / weight.shape[1] ** 0.5)
    folder = new_folder()
    model.to(dtype).save_pretrained(folder, save_embedding_layers=False)
    return folder


@functools.cache
def adapter(name):
    case = CASES[name]
    if case.base in quantizers.CASES:
        base_folder, base = quantizers.quantized(case.base).folder, quantizers.quantized(case.base).twin
    else:
        base_folder, base = checkpoints.folder_of(case.base), checkpoints.model_of(case.base)
    folder = save_random_adapter(base, case.settings, case.dtype, seed=zlib.crc32(name.encode()))
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(base), folder).eval()
    if case.rename:
        edit_tensors(folder, lambda tensors: {key.replace(*case.rename): it for key, it in tensors.items()}, WEIGHTS)
    return Adapter(base_folder, base, folder, adapted)
