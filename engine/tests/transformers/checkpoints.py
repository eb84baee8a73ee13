"""A tiny random checkpoint of each family, in each of the forms in which it is found."""

import copy
import dataclasses
import functools
import json
import shutil

import torch
import transformers
from folders import TINY, new_folder

VOCAB_SIZE = 200
WINDOW = 20
TOP_K = 3
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": TOP_K, "moe_intermediate_size": 24}
LOCAL_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": TOP_K}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "attention_multiplier": 0.2, "logits_scaling": 1.5}
QWEN3_5 = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 80,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e3, "mrope_section": [11, 11, 10]},
}
GEMMA3_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
    "full_attention": {"rope_type": "linear", "rope_theta": 2e4, "factor": 8.0},
}
GEMMA3 = {
    "num_hidden_layers": 6,
    "sliding_window": WINDOW,
    "query_pre_attn_scalar": 168,
    "rope_parameters": GEMMA3_ROPE,
}
GEMMA4 = {
    "head_dim": 256,
    "sliding_window": WINDOW,
    "final_logit_softcapping": 6.0,
    "vocab_size_per_layer_input": VOCAB_SIZE,
}
SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "truncate": False}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 40}


def long_rope(num_pairs, **more):
    factors = {
        "short_factor": [1.0 + pair / 20 for pair in range(num_pairs)],
        "long_factor": [1.5 + pair / 2 for pair in range(num_pairs)],
    }
    return {"rope_type": "longrope", "rope_theta": 1e4, **factors, **more}


@dataclasses.dataclass
class Recipe:
    model_type: str
    settings: dict
    # Each is a change to the decoder's config that the test must notice.
    faults: list
    # With it, the decoder is part of a model that also sees.
    vision: dict | None = None


RECIPES = {
    "qwen3-moe": Recipe(
        "qwen3_moe",
        EXPERTS | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True},
        [{"norm_topk_prob": True}, {"num_experts_per_tok": 2}],
    ),
    "qwen3-moe-renormalised": Recipe("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, [{"norm_topk_prob": False}]),
    "mixtral": Recipe("mixtral", LOCAL_EXPERTS | {"sliding_window": WINDOW}, [{"sliding_window": WINDOW + 1}]),
    "granite": Recipe("granite", GRANITE | {"mlp_bias": True}, [{key: 1.0} for key in GRANITE]),
    "granite-moe": Recipe("granitemoe", GRANITE | LOCAL_EXPERTS | {"tie_word_embeddings": True}, []),
    "qwen3.5": Recipe("qwen3_5", QWEN3_5, [{"rope_parameters": {"rope_type": "default"}}], QWEN_VISION),
    "qwen3.5-text": Recipe("qwen3_5_text", QWEN3_5 | {"attention_bias": True, "tie_word_embeddings": True}, []),
    "qwen3.5-moe": Recipe("qwen3_5_moe", QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 32}, [], QWEN_VISION),
    "gemma3": Recipe(
        "gemma3",
        GEMMA3 | {"head_dim": 256},
        [{"sliding_window": WINDOW + 1}, {"query_pre_attn_scalar": 256}, {"hidden_activation": "silu"}],
        VISION,
    ),
    "gemma3-text": Recipe(
        "gemma3_text", GEMMA3 | {"final_logit_softcapping": 6.0}, [{"final_logit_softcapping": None}]
    ),
    "gemma4-shared": Recipe(
        "gemma4",
        GEMMA4
        | {"num_hidden_layers": 5, "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL]}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 24},
        [{"sliding_window": WINDOW + 1}, {"final_logit_softcapping": None}],
        VISION | {"num_key_value_heads": 2, "head_dim": 8},
    ),
    "gemma4-moe": Recipe(
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 3, "num_key_value_heads": 4, "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 2}
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": TOP_K, "moe_intermediate_size": 24},
        [{"top_k_experts": 2}],
    ),
    "gemma4-unified": Recipe(
        "gemma4_unified",
        {"head_dim": 256, "sliding_window": WINDOW, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        [{"sliding_window": WINDOW + 1}],
        {"mm_embed_dim": 16, "mm_posemb_size": 4, "output_proj_dims": 16, "patch_size": 2},
    ),
    "llama-longrope": Recipe(
        "llama",
        {"original_max_position_embeddings": 32, "rope_parameters": long_rope(32)},
        [{"original_max_position_embeddings": 128}],
    ),
    "gpt-oss": Recipe(
        "gpt_oss",
        LOCAL_EXPERTS | {"sliding_window": WINDOW, "swiglu_limit": 1.0, "rope_parameters": YARN},
        [{"swiglu_limit": 7.0}, {"swiglu_alpha": 1.0}, {"rope_parameters": YARN | {"truncate": True}}],
    ),
    "phi3": Recipe(
        "phi3",
        {"hidden_size": 192, "num_attention_heads": 2, "head_dim": 96, "sliding_window": WINDOW},
        [{"sliding_window": None}],
    ),
    "phi4-mini": Recipe(
        "phi3",
        {"hidden_size": 256, "num_attention_heads": 2, "head_dim": 128, "tie_word_embeddings": True}
        | {"original_max_position_embeddings": 32, "rope_parameters": long_rope(48, partial_rotary_factor=0.75)},
        [{"original_max_position_embeddings": 128}],
    ),
}


def resized(name, **sizes):
    return dataclasses.replace(RECIPES[name], settings=RECIPES[name].settings | sizes)


# For quantized layers, whose inputs must come in multiples of 32. A name ends in the hidden size.
WIDTHS = {"hidden_size": 128, "intermediate_size": 192}
EXPERT_WIDTHS = {"hidden_size": 64, "intermediate_size": 96, "moe_intermediate_size": 64}
QUANTIZABLE_RECIPES = {
    "llama-128": Recipe("llama", WIDTHS, []),
    "llama-wide-heads-128": Recipe("llama", WIDTHS | {"head_dim": 256}, []),
    # Qwen2 has biases.
    "qwen2-128": Recipe("qwen2", WIDTHS, []),
    "qwen2-160": Recipe("qwen2", {"hidden_size": 160, "intermediate_size": 224, "num_key_value_heads": 1}, []),
    "qwen3-256": Recipe("qwen3", {"hidden_size": 256, "intermediate_size": 384, "tie_word_embeddings": True}, []),
    "qwen3-moe-64": resized("qwen3-moe-renormalised", **EXPERT_WIDTHS),
    "qwen3-moe-160": resized("qwen3-moe-renormalised", hidden_size=160, moe_intermediate_size=160),
    "mixtral-64": resized("mixtral", hidden_size=64, intermediate_size=96),
    "qwen3.5-64": resized("qwen3.5", hidden_size=64, intermediate_size=96),
    "qwen3.5-moe-64": resized("qwen3.5-moe", **EXPERT_WIDTHS, shared_expert_intermediate_size=96),
    "gemma3-64": resized("gemma3", hidden_size=64, intermediate_size=96, head_dim=64),
    "gpt-oss-96": resized("gpt-oss", hidden_size=96, intermediate_size=160),
    "phi3-192": resized("phi3", intermediate_size=128),
}


def build(recipe, **changes):
    settings = copy.deepcopy(SIZES | recipe.settings | changes)
    if recipe.vision:
        config = transformers.AutoConfig.for_model(recipe.model_type, text_config=settings, vision_config=recipe.vision)
        return transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    config = transformers.AutoConfig.for_model(recipe.model_type, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def decoder_tensors(model):
    towers = ("visual", "vision", "multi_modal", "audio")
    return {name: tensor for name, tensor in model.state_dict().items() if not any(word in name for word in towers)}


def randomise(model):
    """Nothing is left at 0 or 1, where leaving it out would not show."""
    torch.manual_seed(0)
    config = model.config.get_text_config()
    is_gemma4 = config.model_type.startswith("gemma4")
    for name, tensor in decoder_tensors(model).items():
        if name.endswith("A_log"):
            # Or the state would forget within a few tokens.
            tensor.normal_(-4, 0.5)
        elif name.endswith("layer_scalar"):
            tensor.uniform_(0.6, 0.9)
        elif name.endswith("sinks"):
            tensor.normal_(2, 1)
        elif is_gemma4 and name.endswith("q_norm.weight"):
            # Its scores are not scaled.
            tensor.normal_(0.08, 0.02)
        elif tensor.dim() == 1 or name.endswith("bias"):
            tensor.add_(0.3 * torch.randn_like(tensor))
        elif is_router(name):
            # The last of a token's experts then weighs little, so a near tie that rounding flips changes little.
            tensor.normal_(0, (8 if is_gemma4 else 1) * 4 / config.hidden_size**0.5)
        elif "conv1d" in name:
            tensor.normal_(0, 0.5)
        else:
            inputs = config.hidden_size if tensor.dim() == 3 or "embed" in name else tensor.shape[-1]
            tensor.normal_(0, 0.8 / inputs**0.5)
    return model


def is_router(name):
    return name.endswith(("mlp.gate.weight", "router.weight", "router.proj.weight"))


def as_served(model):
    """In float32 but for what the checkpoint rounds: its weights, and Gemma's factors on the embeddings."""
    for tensor in model.state_dict().values():
        tensor.copy_(tensor.bfloat16())
    for name, factor in model.named_buffers():
        if name.endswith("embed_scale"):
            factor.copy_(factor.bfloat16())
    return model


def save(model, folder, **options):
    copy.deepcopy(model).to(torch.bfloat16).save_pretrained(folder, **options)
    shutil.copy(TINY / "tokenizer.json", folder)


def rewrite_config_as_published(folder):
    """In the keys of the models on the hub, most of which transformers 4 wrote."""
    whole = json.loads((folder / "config.json").read_text())
    config = whole.get("text_config", whole)
    model_type = config["model_type"]
    if model_type == "gemma3_text":
        rope = config.pop("rope_parameters")
        config |= {"rope_local_base_freq": rope[SLIDING]["rope_theta"], "rope_theta": rope[FULL].pop("rope_theta")}
        config["rope_scaling"] = rope[FULL]
        for key in ["layer_types", "hidden_activation", "rms_norm_eps", "tie_word_embeddings"]:
            del config[key]
        whole.pop("tie_word_embeddings", None)
    elif model_type.startswith("gemma4"):
        of_full_layers = next(iter(config.pop("per_layer_config").values()))
        config["global_head_dim"] = of_full_layers["head_dim"]
        config["num_global_key_value_heads"] = of_full_layers.get("num_key_value_heads", 1)
    elif model_type.startswith("qwen3_5"):
        del config["layer_types"]
        config.pop("partial_rotary_factor", None)
        config |= {"full_attention_interval": 4, "attn_output_gate": True, "output_gate_type": "swish"}
    else:
        rope = config.pop("rope_parameters")
        config |= {key: rope.pop(key) for key in ["rope_theta", "partial_rotary_factor"] if key in rope}
        if rope["rope_type"] == "longrope":
            name = "su" if model_type == "phi3" else "longrope"
            rope = {"type": name, "short_factor": rope["short_factor"], "long_factor": rope["long_factor"]}
        config["rope_scaling"] = None if rope.get("rope_type") == "default" else rope
        if model_type == "qwen3_moe":
            config["num_experts"] = config.pop("num_local_experts")
    (folder / "config.json").write_text(json.dumps(whole))


@functools.cache
def model_of(name):
    """Shared by all tests: copy it before changing it."""
    return as_served(randomise(build((RECIPES | QUANTIZABLE_RECIPES)[name])))


@functools.cache
def folder_of(name, form="saved"):
    folder = new_folder()
    save(model_of(name), folder, save_original_format=form != "as in memory")
    if form == "published":
        rewrite_config_as_published(folder)
    return folder
