//! `compressed-tensors`, which llm-compressor writes. Its groups of modules may each have their own scheme.

use anyhow::{Context, Result, bail, ensure};
use inflight_kernels::{Encoding, QuantizedFormat, QuantizedMatrix};
use safetensors::Dtype;
use serde::Deserialize;
use serde_json::{Value, json};

use super::packing::{WORD_BITS, by_output, code_at, sort_by_group};
use super::scales::{Granularity, fp8_matrix, nvfp4_matrix};
use super::{Format, Module, integer_encoding, mxfp4, refuse_other_words, word};
use crate::model::config_json::read_keys;
use crate::model::unsupported::{refuse_unless, unsupported};

/// A group's `weights`.
#[derive(Deserialize)]
struct WeightKeys {
    num_bits: Option<usize>,
    symmetric: Option<bool>,
    group_size: Option<i64>,
    block_structure: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
enum Scheme {
    Fp8(Granularity),
    /// A signed byte for each weight.
    Int8(Granularity),
    Packed {
        encoding: Encoding,
        granularity: Granularity,
        has_zeros: bool,
        needs_group_index: bool,
    },
    Nvfp4,
    Mxfp4,
}

struct CompressedTensors(Vec<Scheme>);

pub fn read_config(json: &Value) -> Result<Box<dyn Format>> {
    refuse_unless(json, "transform_config", &[json!({})])?;
    refuse_other_words(&json["sparsity_config"], "format", &["dense"]).context("sparsity_config")?;
    let mut schemes = Vec::new();
    for (name, group) in json["config_groups"].as_object().into_iter().flatten() {
        // A group may quantize only activations, which are never rounded here.
        if group.is_object() && group["weights"].is_null() {
            continue;
        }
        let format = word(if group["format"].is_string() { group } else { json }, "format");
        schemes.push(Scheme::new(&format, &group["weights"]).with_context(|| name.clone())?);
    }
    Ok(Box::new(CompressedTensors(schemes)))
}

impl Format for CompressedTensors {
    fn encodings(&self) -> Vec<Encoding> {
        let encoding = |scheme: &Scheme| match *scheme {
            Scheme::Fp8(_) => Encoding::Fp8,
            Scheme::Int8(_) => Encoding::Int8,
            Scheme::Packed { encoding, .. } => encoding,
            Scheme::Nvfp4 => Encoding::Nvfp4,
            Scheme::Mxfp4 => Encoding::Mxfp4,
        };
        self.0.iter().map(encoding).collect()
    }

    /// Two schemes that a module's tensors both fit decode them alike, so the groups' `targets` need not be matched.
    fn decode<'a>(&self, module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>> {
        let mut first_error = None;
        for scheme in self.0.iter().filter(|scheme| scheme.has_its_codes(module)) {
            match scheme.decode(module) {
                Ok(matrix) => return Ok(Some(matrix)),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        first_error.map_or(Ok(None), Err)
    }
}

impl Scheme {
    fn new(format: &str, weights: &Value) -> Result<Self> {
        let keys: WeightKeys = read_keys(weights)?;
        let (bits, is_float) = (keys.num_bits.unwrap_or(8), word(weights, "type") == "float");
        let has_zeros = keys.symmetric == Some(false);
        if has_zeros && format != "pack-quantized" {
            return Err(unsupported(format!("symmetric: false is not supported in the format {format}")));
        }
        Ok(match (format, is_float, bits) {
            ("float-quantized" | "naive-quantized", true, 8) => Self::Fp8(granularity(weights, &keys)?),
            ("int-quantized" | "naive-quantized", false, 4 | 8) => Self::Int8(granularity(weights, &keys)?),
            ("pack-quantized", false, _) => Self::Packed {
                encoding: integer_encoding("num_bits", bits)?,
                granularity: granularity(weights, &keys)?,
                has_zeros,
                needs_group_index: weights["actorder"] == true
                    || matches!(&*word(weights, "actorder"), "group" | "dynamic"),
            },
            ("nvfp4-pack-quantized", true, 4) if keys.group_size == Some(16) => Self::Nvfp4,
            ("mxfp4-pack-quantized", true, 4) if keys.group_size == Some(32) => Self::Mxfp4,
            _ => {
                return Err(unsupported(format!(
                    "format {format:?} with the weights {:.200} is not supported",
                    weights.to_string()
                )));
            }
        })
    }

    fn has_its_codes(self, module: &Module) -> bool {
        match self {
            Self::Fp8(_) => module.has_as("weight", Dtype::F8_E4M3),
            Self::Int8(_) => module.has_as("weight", Dtype::I8),
            Self::Packed { .. } => module.has_as("weight_packed", Dtype::I32),
            Self::Nvfp4 | Self::Mxfp4 => module.has_as("weight_packed", Dtype::U8),
        }
    }

    fn decode<'a>(self, module: &Module<'a>) -> Result<QuantizedMatrix<'a>> {
        module.ensure_can_be_packed()?;
        let &Module { outputs, inputs, .. } = module;
        let has_zeros = matches!(self, Self::Packed { has_zeros: true, .. });
        ensure_no_zeros_are_ignored(module, has_zeros)?;
        match self {
            Self::Fp8(granularity) => fp8_matrix(module, granularity, "weight_scale"),
            Self::Int8(granularity) => {
                let signed = module.bytes("weight", Dtype::I8, &[outputs, inputs])?;
                let codes: Vec<u8> =
                    signed.iter().map(|code| code.wrapping_add(Encoding::Int8.default_zero())).collect();
                let mut matrix = module.matrix(QuantizedFormat::with_row_scales(Encoding::Int8), codes);
                granularity.read_into(&mut matrix, module, "weight_scale")?;
                Ok(matrix)
            }
            Self::Packed { encoding, granularity, has_zeros, needs_group_index } => {
                let codes = module.words("weight_packed", &[outputs, inputs * encoding.bits() / WORD_BITS])?;
                let mut matrix = module.matrix(QuantizedFormat::with_row_scales(encoding), codes.as_flattened());
                granularity.read_into(&mut matrix, module, "weight_scale")?;
                if has_zeros {
                    read_zeros(&mut matrix, module)?;
                }
                if needs_group_index || module.has("weight_g_idx") {
                    sort_by_group(&mut matrix, module, "weight_g_idx")?;
                }
                Ok(matrix)
            }
            Self::Nvfp4 => {
                let scale = module.scales("weight_global_scale", &[1])?[0].recip();
                ensure!(scale.is_finite(), "tensor {} is 0", module.name_of("weight_global_scale"));
                nvfp4_matrix(module, "weight_packed", scale)
            }
            Self::Mxfp4 => {
                let codes = module.bytes("weight_packed", Dtype::U8, &[outputs, inputs / 2])?;
                let scales =
                    module.bytes("weight_scale", Dtype::U8, &[outputs, QuantizedFormat::MXFP4.num_groups(inputs)])?;
                mxfp4::matrix(module, codes, scales, &module.name_of("weight_scale"))
            }
        }
    }
}

fn granularity(weights: &Value, keys: &WeightKeys) -> Result<Granularity> {
    match (word(weights, "strategy").as_str(), keys.group_size, keys.block_structure) {
        ("tensor", ..) | ("", None, _) => Ok(Granularity::Tensor),
        ("channel", ..) | ("", Some(-1), _) => Ok(Granularity::Channel),
        ("group" | "", Some(size), _) => Granularity::block("group_size", 1, size.try_into().unwrap_or(0)),
        ("block", _, Some([rows, columns])) => Granularity::block("block_structure", rows, columns),
        (other, ..) => Err(unsupported(format!("strategy: {other:.80} is not supported, or lacks its size"))),
    }
}

/// Older versions also saved the zeros of a symmetric scheme, which are all 0.
fn ensure_no_zeros_are_ignored(module: &Module, has_zeros: bool) -> Result<()> {
    let name = module.name_of("weight_zero_point");
    if has_zeros || !module.has("weight_zero_point") {
        return Ok(());
    }
    if module.tensors.bytes(&name, module.tensors.shape(&name)?)?.iter().any(|&byte| byte != 0) {
        bail!("tensor {name} has zero points, but the quantization_config is symmetric");
    }
    Ok(())
}

/// They are packed along the outputs. With a scale for each output, a row is one group.
fn read_zeros(matrix: &mut QuantizedMatrix, module: &Module) -> Result<()> {
    if matrix.format.group_size.is_none() {
        matrix.format.group_size = Some(module.inputs);
        matrix.group_scales = std::mem::replace(&mut matrix.row_scales, vec![1.0; module.outputs]);
    }
    matrix.format.has_zeros = true;
    let (bits, num_groups) = (matrix.format.encoding.bits(), matrix.format.num_groups(module.inputs));
    let per_word = WORD_BITS / bits;
    let words = module.words("weight_zero_point", &[module.outputs.div_ceil(per_word), num_groups])?;
    let zero =
        |output: usize, group: usize| code_at(&words[output / per_word * num_groups + group], output % per_word, bits);
    matrix.zeros = by_output(module.outputs, num_groups, zero);
    Ok(())
}
