"""The formats of compressed-tensors, which the library itself scales, packs, decodes and describes."""

import compressed_tensors
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from formats_float import INPUT_SCALE, in_blocks, with_headroom
from formats_integer import groups_in_order, scattered


class Compressed:
    def __init__(self, preset, scale_dtype=torch.bfloat16, **changes):
        """`preset` names a scheme of the library, and `changes` are to its `weights`."""
        self.scale_dtype = scale_dtype
        self.scheme = preset_name_to_scheme(preset, ["Linear"])
        self.scheme.weights = QuantizationArgs(**self.scheme.weights.model_dump() | changes)
        self.scheme.format = infer_module_format(torch.nn.Linear, self.scheme)
        self.format = self.scheme.format.value
        self.compressor = BaseCompressor.get_value_from_registry(self.format)

    def config(self, kept):
        config = QuantizationConfig(
            config_groups={"group_0": self.scheme}, format=self.format, quantization_status="compressed", ignore=kept
        )
        unused = {"sparsity_config": {}, "transform_config": {}}
        return config.model_dump(mode="json") | unused | {"version": compressed_tensors.__version__}

    def encode(self, module, weight):
        stored = self.compressor.compress({"weight": weight} | self.scales_for(weight), self.scheme)
        decoded = self.decode(stored)
        inputs = self.scheme.input_activations
        if inputs and inputs.dynamic == "local":
            stored["input_global_scale"] = torch.tensor([1 / INPUT_SCALE])
        elif inputs and not inputs.dynamic:
            stored["input_scale"] = torch.tensor([INPUT_SCALE], dtype=self.scale_dtype)
        return stored, decoded

    def scales_for(self, weight):
        args = self.scheme.weights
        if args.strategy == "tensor":
            high = with_headroom(weight.abs().max())
            low = -high
        elif args.strategy == "block":
            high = with_headroom(in_blocks(weight).abs().amax((1, 3)))
            low = -high
        else:
            low, high = weight.unflatten(1, (-1, args.group_size or weight.shape[1])).aminmax(dim=-1)
        scales = {}
        if args.strategy == "tensor_group":
            largest = with_headroom(weight.abs().max())
            scales["weight_global_scale"] = generate_gparam(-largest, largest)
        scale, zero_point = calculate_qparams(low, high, args, scales.get("weight_global_scale"))
        return scales | {"weight_scale": scale.to(self.scale_dtype), "weight_zero_point": zero_point}

    def decode(self, stored):
        """In float32. Left to itself, the library would round each weight to 16 bits."""
        if self.format == "mxfp4-pack-quantized":
            # These are exact in bfloat16.
            return self.compressor.decompress(stored, self.scheme)["weight"].float()
        scale = stored["weight_scale"].float()
        if self.format == "nvfp4-pack-quantized":
            packed = stored["weight_packed"]
            values = unpack_fp4_from_uint8(packed, len(packed), 2 * packed.shape[1], torch.float32)
            return dequantize(values, scale, args=self.scheme.weights, global_scale=stored["weight_global_scale"])
        return self.compressor.decompress(stored | {"weight_scale": scale}, self.scheme)["weight"]


class CompressedWithActorder(Compressed):
    """`actorder: group`, which published checkpoints have and the library no longer reads or writes."""

    def config(self, kept):
        config = super().config(kept)
        # In the keys of the versions that wrote it.
        weights = config["config_groups"]["group_0"]["weights"]
        weights |= {"actorder": "group", "block_structure": None, "observer": "minmax", "observer_kwargs": {}}
        weights.pop("zp_dtype", None)
        del config["config_groups"]["group_0"]["format"]
        return {
            key: config[key] for key in ["quant_method", "format", "config_groups", "ignore", "quantization_status"]
        }

    def encode(self, module, weight):
        bits = self.scheme.weights.num_bits
        groups = scattered(groups_in_order(weight.shape[1], self.scheme.weights.group_size), module)
        # The library gets each group's inputs side by side. They are stored in their first order.
        by_group = groups.argsort()
        back = by_group.argsort()
        stored, decoded = super().encode(module, weight[:, by_group])
        codes = unpack_from_int32(stored["weight_packed"], bits, weight.shape)
        stored |= {"weight_packed": pack_to_int32(codes[:, back], bits), "weight_g_idx": groups.int()}
        return stored, decoded[:, back]
