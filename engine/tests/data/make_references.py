#!/usr/bin/env python3
"""Rewrites the tiny models and the values from transformers that the engine's tests compare with.

Needs torch, transformers and peft; `cargo test` needs none of them. All values are computed in float32.
"""

import json
import shutil
from pathlib import Path

import peft
import tokenizers
import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.utils.chat_template_utils import render_jinja_template

HERE = Path(__file__).parent
REAL_MODELS = {
    "smollm2.json": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite.json": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
TINY = {
    "vocab_size": 200,
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "initializer_range": 0.12,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, "original_max_position_embeddings": 64}
# name: (model type, dtype, saved in shards, config in the layout of transformers 4, settings)
MODELS = {
    "llama2": ("llama", torch.float16, True, True, {"num_key_value_heads": 2, "rope_parameters": LINEAR}),
    "llama3": ("llama", torch.bfloat16, False, True, {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama-bias": ("llama", torch.float32, False, False, {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", torch.bfloat16, False, False, {"sliding_window": 24}),
    "qwen2": (
        "qwen2",
        torch.bfloat16,
        True,
        True,
        {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1},
    ),
    "qwen3": (
        "qwen3",
        torch.bfloat16,
        False,
        False,
        {"head_dim": 128, "rope_parameters": YARN, "tie_word_embeddings": True},
    ),
}
MESSAGES = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Is 1 < 2 & 'é' 🙂?"},
    {"role": "assistant", "content": "Yes.</think>\nIt is."},
]
TEMPLATES = [
    "{{ bos_token }}{% for m in messages[1:] %}\n  {% if loop.first %}\n{{ m.role | upper }}\n  {% endif %}\n{% endfor %}\n",
    "{% for m in messages[::-1] %}{{ m['content'].strip().split('</think>')[-1].lstrip('\\n') }}|{% endfor %}",
    "{% for m in messages %}{%- generation -%} {{ m.content }} {%- endgeneration %}{{ eos_token }}{% endfor %}",
    "{{ messages | tojson }}\r\n{{ messages[1] | tojson(indent=4) }}{{ messages[1] | tojson(sort_keys=true, ensure_ascii=true) }}",
    (
        "{% set ns = namespace(n=0) %}{% for m in messages %}{% if m.role == 'assistant' %}{% break %}{% endif %}"
        "{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }} {{ tools is none }} {{ add_generation_prompt }} {{ tools }}"
    ),
    "{{ strftime_now('%d %b %Y') | length }}{% if strftime_now is defined %} dated{% endif %}",
]


def greedy(model, prompt, count, text_of):
    """The prompt, and for each greedy step its token and the five likeliest."""
    tokens, steps = list(prompt), []
    for _ in range(count):
        top = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).topk(5)
        tokens.append(top.indices[0].item())
        likeliest = [
            [text_of(token), round(logprob, 5)]
            for token, logprob in zip(top.indices.tolist(), top.values.tolist(), strict=True)
        ]
        steps.append({"token": tokens[-1], "likeliest": likeliest})
    return {"prompt": prompt, "steps": steps}


def write(path, rows):
    path.write_text("[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n")


def tiny_model(folder, model_type, dtype, sharded, old_layout, settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **TINY | settings)
    )
    for parameter in model.parameters():
        if parameter.dim() == 1:  # norms start at one and biases at zero, where leaving them out would not show
            parameter += 0.3 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size="80KB" if sharded else "1GB")
    if old_layout:
        config = json.loads((folder / "config.json").read_text())
        rope = config.pop("rope_parameters")
        config.pop("layer_types", None)
        config |= {"torch_dtype": config.pop("dtype"), "rope_theta": rope.pop("rope_theta")}
        config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompts = [torch.randint(TINY["vocab_size"], (length,)).tolist() for length in (3, 90)]
    write(folder / "expected.json", [greedy(model, prompt, 8, lambda token: f" t{token}") for prompt in prompts])


def tiny_models():
    shutil.rmtree(HERE / "tiny", ignore_errors=True)
    for name, recipe in MODELS.items():
        tiny_model(HERE / "tiny" / name, *recipe)
    words = tokenizers.models.WordLevel({f"t{token}": token for token in range(TINY["vocab_size"])}, unk_token="t0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(HERE / "tiny" / "tokenizer.json"), pretty=False)


def tiny_adapters():
    """For the tiny Qwen2. Its greedy reply to `t5` with each is in the adapter's expected.json."""
    for seed, name in enumerate(["sql", "poem"]):
        torch.manual_seed(seed)
        base = transformers.AutoModelForCausalLM.from_pretrained(HERE / "tiny" / "qwen2", dtype=torch.float32)
        config = peft.LoraConfig(r=2, lora_alpha=8, target_modules=["v_proj", "down_proj"], init_lora_weights=False)
        model, folder = peft.get_peft_model(base, config), HERE / "adapters" / name
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        settings = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": None}
        (folder / "adapter_config.json").write_text(json.dumps(settings) + "\n")
        write(folder / "expected.json", [greedy(model, [5], 8, lambda token: f" t{token}")])


def real_model(file_name, model_id):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    model = transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32)
    question = [{"role": "user", "content": "Why is the sky blue?"}]
    log = " ".join(f"At minute {minute}, {minute * 7 % 23} requests were open." for minute in range(70))
    texts = ["The capital of France is", "def fibonacci(n):\n", f"{log} In short, the load"]
    prompts = [
        tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"],
        *tokenizer(texts).input_ids,
    ]
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}

    def text_of(token):
        """A part of a character is written as OpenAI's completions write it."""
        text = tokenizer.decode([token])
        if "\ufffd" not in text:
            return text
        return "bytes:" + "".join(f"\\x{byte_of[letter]:02x}" for letter in tokenizer.convert_ids_to_tokens(token))

    write(HERE / file_name, [greedy(model, prompt, 24, text_of) for prompt in prompts])


def templates():
    def case(template):
        settings = {"chat_template": template, "add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
        return {"template": template, "messages": MESSAGES, "text": render_jinja_template([MESSAGES], **settings)[0][0]}

    write(HERE / "templates.json", map(case, TEMPLATES))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    templates()
    tiny_models()
    tiny_adapters()
    for file_name, model_id in REAL_MODELS.items():
        real_model(file_name, model_id)
