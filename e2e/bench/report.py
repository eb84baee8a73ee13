#!/usr/bin/env python3
"""Turn serve_bench.py's results into the table and the chart of docs/speed/, with each figure's share of the limit."""

import argparse
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from serve_bench import WORKLOADS

OUR_COLOUR = "#0b6e4f"
PEER_COLOUR = "#b0b7bd"
# For each weight of a projection, and of lm_head.
BYTES_PER_WEIGHT = {"16-bit": (2, 2), "int8": (1, 1), "int4": (9 / 16, 1)}


@dataclass
class Row:
    precision: str
    workload: str
    limit: float
    # By the server's name, with ours first: its "tokens_per_second", and our "ratio" over it.
    results: dict[str, dict[str, float]]


def limit(workload: str, config: dict[str, Any], peaks: dict[str, float], precision: str) -> float:
    """Tokens a second if each step took only the longer of its arithmetic and its reading from memory."""
    streams, prompt_tokens, output_tokens, counted_tokens = WORKLOADS[workload]
    hidden = config["hidden_size"]
    layers = config["num_hidden_layers"]
    head_dim = config.get("head_dim") or hidden // config["num_attention_heads"]
    query_width = config["num_attention_heads"] * head_dim
    kv_width = config["num_key_value_heads"] * head_dim
    attention_weights = layers * hidden * (2 * query_width + 2 * kv_width)
    mlp_weights = layers * hidden * 3 * config.get("moe_intermediate_size", config["intermediate_size"])
    # A dense model is one expert, which every token uses.
    num_experts = config.get("num_local_experts") or config.get("num_experts") or 1
    top_k = config.get("num_experts_per_tok", 1)
    layer_weights = attention_weights + top_k * mlp_weights
    lm_head_weights = config["vocab_size"] * hidden

    float_peak = max(peaks["f32"], peaks["bf16"])
    linear_peak = float_peak if precision == "16-bit" else peaks["int8"]
    projection_bytes, lm_head_bytes = BYTES_PER_WEIGHT[precision]

    def step_seconds(new_tokens: int, context: int) -> float:
        linear = 2 * streams * (new_tokens * layer_weights + lm_head_weights) / linear_peak
        mean_context = context - (new_tokens - 1) / 2
        attention = 4 * streams * new_tokens * layers * query_width * mean_context / float_peak
        # As many as routing at random would use.
        experts_read = num_experts * (1 - (1 - top_k / num_experts) ** (streams * new_tokens))
        weight_bytes = (attention_weights + experts_read * mlp_weights) * projection_bytes
        weight_bytes += lm_head_weights * lm_head_bytes
        kv_bytes = streams * context * layers * kv_width * 4
        return float(max(linear + attention, (weight_bytes + kv_bytes) / peaks["bytes"]))

    prefill_seconds = step_seconds(prompt_tokens, prompt_tokens)
    decode_seconds = sum(step_seconds(1, prompt_tokens + generated) for generated in range(1, output_tokens))
    return streams * counted_tokens / (prefill_seconds + decode_seconds)


def processor() -> str:
    fields = dict(re.findall(r"^(.+?)\t*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def table(rows: list[Row]) -> list[str]:
    """For rows of one precision. The second server is our engine without bf16."""
    _, _, *peers = rows[0].results
    lines = [
        f"\n## {rows[0].precision}\n",
        "| Workload | Tokens/s | Share of the limit | In f32 |" + "".join(f" {peer} | Over it |" for peer in peers),
        "|---" * (4 + 2 * len(peers)) + "|",
    ]
    for row in rows:
        ours, in_f32, *others = row.results.values()
        rate = ours["tokens_per_second"]
        line = f"| {row.workload} | {rate:.0f} | {rate / row.limit:.0%} | {in_f32['tokens_per_second']:.0f} |"
        for other in others:
            line += (
                f" {other['tokens_per_second']:.0f} | {other['ratio']:.2f} ({other['ratio'] / in_f32['ratio']:.2f}) |"
            )
        lines.append(line)
    return lines


def page(rows: list[Row], model: str, peaks: dict[str, float]) -> str:
    bf16 = f", {peaks['bf16'] / 1e9:.0f} in bf16" if peaks["bf16"] else ""
    lines = [
        f"# {model}\n",
        (
            f"Written by `make bench`; [the method](../performance.md#throughput). {peaks['threads']} threads of "
            f"{processor()} with {'AVX-512' if peaks['wide'] else 'AVX2'}, whose peaks were {peaks['bytes'] / 1e9:.0f} GB/s, "
            f"{peaks['f32'] / 1e9:.0f} GFLOP/s in f32{bf16} and {peaks['int8'] / 1e9:.0f} GOP/s in int8.\n"
        ),
        'The engine has `--dtype bfloat16`. "In f32", and each ratio in brackets, is without that flag.',
    ]
    for _, of_precision in itertools.groupby(rows, key=lambda row: row.precision):
        lines += table(list(of_precision))
    return "\n".join([*lines, f"\n![Each figure's share of the limit]({model}.svg)\n"])


def chart(rows: list[Row], model: str) -> str:
    left = 130
    width = 480
    bar = 13
    row_height = bar * len(rows[0].results) + 8
    height = 50 + row_height * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(model)}: tokens a second, as a share of the limit</text>',
        f'<path d="M{left + width} 28V{height - 8}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + width}" y="22" text-anchor="middle">limit</text>',
    ]
    for index, row in enumerate(rows):
        top = 40 + row_height * index
        parts.append(f'<text x="10" y="{top + 10}">{row.precision} {row.workload}</text>')
        for place, (name, result) in enumerate(row.results.items()):
            rate = result["tokens_per_second"]
            length = width * rate / row.limit
            y = top + bar * place
            colour = OUR_COLOUR if place == 0 else PEER_COLOUR
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.0f}" height="{bar - 1}" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 5:.0f}" y="{y + 10}">{escape(name)} {rate:.0f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name")
    parser.add_argument("config", type=Path, help="its config.json")
    parser.add_argument("results", type=Path, help="a folder with peaks-*.json, and PRECISION.json for each precision")
    parser.add_argument("out", type=Path)
    parser.add_argument("precisions", nargs="+", choices=BYTES_PER_WEIGHT)
    args = parser.parse_args()
    config = json.loads(args.config.read_text())
    # A machine's speed swings, and one reading may fall in a slow minute.
    readings = [json.loads(file.read_text()) for file in args.results.glob("peaks-*.json")]
    peaks = {name: max(reading[name] for reading in readings) for name in readings[0]}
    rows: list[Row] = []
    for precision in args.precisions:
        for workload, results in json.loads((args.results / f"{precision}.json").read_text()).items():
            rows.append(Row(precision, workload, limit(workload, config, peaks, precision), results))
    model = Path(args.model).name
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"{model}.md").write_text(page(rows, model, peaks))
    (args.out / f"{model}.svg").write_text(chart(rows, model))
    print(f"wrote {args.out / model}.md and .svg")


if __name__ == "__main__":
    main()
