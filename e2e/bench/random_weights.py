"""Quantized checkpoints and adapters with a real model's shapes and random values, since speed depends on no value."""

import json
import math
import random
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

GROUP_SIZE = 64
ITEM_BYTES = {"I32": 4, "F32": 4, "F16": 2, "U8": 1, "F8_E4M3": 1}


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes


class Format(NamedTuple):
    config: dict[str, object]
    # A module's tensors, from its numbers of outputs and inputs.
    tensors: Callable[[int, int], dict[str, Tensor]]


def read_tensors(folder: Path) -> dict[str, Tensor]:
    tensors = {}
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data = file.read()
        header.pop("__metadata__", None)
        for name, entry in header.items():
            tensors[name] = Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
    return tensors


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    header = {}
    end = 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + len(tensor.data)]}
        end += len(tensor.data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *(tensor.data for tensor in tensors.values())])


def codes(dtype: str, *shape: int, mask: int = 0xFF) -> Tensor:
    data = random.randbytes(math.prod(shape) * ITEM_BYTES[dtype])
    return Tensor(dtype, [*shape], data.translate(bytes(byte & mask for byte in range(256))))


def filled(dtype: str, item: bytes, *shape: int) -> Tensor:
    return Tensor(dtype, [*shape], item * math.prod(shape))


def awq_tensors(outputs: int, inputs: int) -> dict[str, Tensor]:
    return {
        "qweight": codes("I32", inputs, outputs // 8),
        "qzeros": filled("I32", b"\x88" * 4, inputs // GROUP_SIZE, outputs // 8),
        "scales": filled("F16", struct.pack("<e", 0.002), inputs // GROUP_SIZE, outputs),
    }


def nvfp4_tensors(outputs: int, inputs: int) -> dict[str, Tensor]:
    return {
        "weight": codes("U8", outputs, inputs // 2),
        "weight_scale": filled("F8_E4M3", b"\x38", outputs, inputs // 16),
        "weight_scale_2": filled("F32", struct.pack("<f", 0.003)),
    }


def fp8_tensors(outputs: int, inputs: int) -> dict[str, Tensor]:
    # With its lowest bit clear, no code is NaN.
    weight = codes("F8_E4M3", outputs, inputs, mask=0xFE)
    return {"weight": weight, "weight_scale": filled("F32", struct.pack("<f", 0.0001))}


FORMATS = {
    "awq": Format({"quant_method": "awq", "bits": 4, "group_size": GROUP_SIZE, "zero_point": True}, awq_tensors),
    "nvfp4": Format({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}, nvfp4_tensors),
    "fp8": Format({"quant_method": "fp8", "activation_scheme": "dynamic"}, fp8_tensors),
}


def projections(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    """The shape of each, by its module's name."""
    shapes = {name.removesuffix(".weight"): t.shape for name, t in tensors.items() if name.endswith("_proj.weight")}
    if not shapes:
        raise SystemExit("this model has no modules named like q_proj")
    return shapes


def write_checkpoint(model: Path, stored_as: Format, folder: Path) -> None:
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    tensors = read_tensors(model)
    for module, (outputs, inputs) in projections(tensors).items():
        del tensors[f"{module}.weight"]
        tensors |= {f"{module}.{part}": tensor for part, tensor in stored_as.tensors(outputs, inputs).items()}
    write_tensors(folder / "model.safetensors", tensors)
    config = json.loads((model / "config.json").read_text()) | {"quantization_config": stored_as.config}
    (folder / "config.json").write_text(json.dumps(config))


def write_adapter(shapes: dict[str, list[int]], rank: int, folder: Path) -> None:
    tensors = {}
    for module, (outputs, inputs) in shapes.items():
        # The mask keeps each value's sign, and its size under 1/32.
        tensors[f"base_model.model.{module}.lora_A.weight"] = codes("F16", rank, inputs, mask=0xA7)
        tensors[f"base_model.model.{module}.lora_B.weight"] = codes("F16", outputs, rank, mask=0xA7)
    folder.mkdir()
    write_tensors(folder / "adapter_model.safetensors", tensors)
    targets = sorted({module.rpartition(".")[2] for module in shapes})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
