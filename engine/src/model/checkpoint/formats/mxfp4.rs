//! `mxfp4`, as gpt-oss has it: only the experts are quantized, and one tensor holds all of a layer's.

use anyhow::{Result, ensure};
use inflight_kernels::minifloat::from_e8m0;
use inflight_kernels::{Encoding, QuantizedFormat, QuantizedMatrix};
use safetensors::Dtype;
use serde_json::Value;

use super::{Format, Module};

const GROUP_BYTES: usize = 16;

struct Mxfp4;

pub fn read_config(_json: &Value) -> Result<Box<dyn Format>> {
    Ok(Box::new(Mxfp4))
}

impl Format for Mxfp4 {
    fn encodings(&self) -> Vec<Encoding> {
        vec![Encoding::Mxfp4]
    }

    fn decode<'a>(&self, _module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>> {
        Ok(None)
    }

    fn decode_fused_experts<'a>(
        &self,
        stem: &Module<'a>,
        num_experts: usize,
    ) -> Result<Option<Vec<QuantizedMatrix<'a>>>> {
        let (codes_name, scales_name) = (format!("{}_blocks", stem.name), format!("{}_scales", stem.name));
        if !stem.tensors.is_stored(&codes_name) {
            return Ok(None);
        }
        stem.ensure_can_be_packed()?;
        let shape = [num_experts, stem.outputs, QuantizedFormat::MXFP4.num_groups(stem.inputs), GROUP_BYTES];
        let codes = stem.tensors.bytes_as(&codes_name, Dtype::U8, &shape)?;
        let scales = stem.tensors.bytes_as(&scales_name, Dtype::U8, &shape[..3])?;
        let experts = codes.chunks(codes.len() / num_experts).zip(scales.chunks(scales.len() / num_experts));
        experts.map(|(codes, scales)| matrix(stem, codes, scales, &scales_name)).collect::<Result<_>>().map(Some)
    }
}

pub fn matrix<'a>(
    module: &Module<'a>,
    codes: &'a [u8],
    scales: &[u8],
    scales_name: &str,
) -> Result<QuantizedMatrix<'a>> {
    let mut matrix = module.matrix(QuantizedFormat::MXFP4, codes);
    matrix.group_scales = scales.iter().copied().map(from_e8m0).collect();
    ensure!(!matrix.group_scales.iter().any(|scale| scale.is_nan()), "tensor {scales_name} has a NaN");
    Ok(matrix)
}
