//! Which weights share a scale, and the matrices that several formats store alike.

use anyhow::Result;
use inflight_kernels::minifloat::from_e4m3;
use inflight_kernels::{Encoding, QUANTIZED_COLUMNS, QuantizedFormat, QuantizedMatrix};
use safetensors::Dtype;

use super::Module;
use crate::model::unsupported::unsupported;

#[derive(Clone, Copy)]
pub enum Granularity {
    Tensor,
    /// One for each output.
    Channel,
    /// Those at the edges may be smaller. A group is a block of one row.
    Block {
        rows: usize,
        columns: usize,
    },
}

impl Granularity {
    /// `key` gave the size.
    pub fn block(key: &str, rows: usize, columns: usize) -> Result<Self> {
        if rows == 0 {
            return Err(unsupported(format!("{key} has blocks of no rows")));
        }
        Ok(Self::Block { rows, columns: group_size(key, columns)? })
    }

    /// Gives `matrix` the scales in the tensor `part`.
    pub fn read_into(self, matrix: &mut QuantizedMatrix, module: &Module, part: &str) -> Result<()> {
        match self {
            Self::Tensor => matrix.row_scales.fill(module.scales(part, &[1])?[0]),
            Self::Channel => matrix.row_scales = module.scales(part, &[module.outputs, 1])?,
            Self::Block { rows, columns } => {
                let num_groups = module.inputs.div_ceil(columns);
                let scales = module.scales(part, &[module.outputs.div_ceil(rows), num_groups])?;
                matrix.format.group_size = Some(columns.min(module.inputs));
                for row in 0..module.outputs {
                    matrix.group_scales.extend_from_slice(&scales[row / rows * num_groups..][..num_groups]);
                }
            }
        }
        Ok(())
    }
}

/// The `group_size` of AWQ and GPTQ. `None` makes each row one group.
#[derive(Clone, Copy)]
pub struct GroupSize(Option<usize>);

impl GroupSize {
    pub fn new(stated: Option<i64>) -> Result<Self> {
        match stated.unwrap_or(128) {
            -1 => Ok(Self(None)),
            size => Ok(Self(Some(group_size("group_size", size.try_into().unwrap_or(0))?))),
        }
    }

    pub fn of(self, inputs: usize) -> usize {
        self.0.map_or(inputs, |size| size.min(inputs))
    }
}

fn group_size(key: &str, size: usize) -> Result<usize> {
    if size > 0 && size.is_multiple_of(QUANTIZED_COLUMNS) {
        return Ok(size);
    }
    Err(unsupported(format!("{key} has groups of {size} inputs, which is no multiple of {QUANTIZED_COLUMNS}")))
}

/// The tensor `weight` in E4M3, with the scales in `scale_part`.
pub fn fp8_matrix<'a>(module: &Module<'a>, granularity: Granularity, scale_part: &str) -> Result<QuantizedMatrix<'a>> {
    module.ensure_can_be_packed()?;
    let codes = module.e4m3("weight", &[module.outputs, module.inputs])?;
    let mut matrix = module.matrix(QuantizedFormat::with_row_scales(Encoding::Fp8), codes);
    granularity.read_into(&mut matrix, module, scale_part)?;
    Ok(matrix)
}

/// The codes in the tensor `part`, the group scales in `weight_scale`, and one more scale for all.
pub fn nvfp4_matrix<'a>(module: &Module<'a>, part: &str, tensor_scale: f32) -> Result<QuantizedMatrix<'a>> {
    module.ensure_can_be_packed()?;
    let format = QuantizedFormat::NVFP4;
    let mut matrix = module.matrix(format, module.bytes(part, Dtype::U8, &[module.outputs, module.inputs / 2])?);
    let scales = module.e4m3("weight_scale", &[module.outputs, format.num_groups(module.inputs)])?;
    matrix.group_scales = scales.iter().copied().map(from_e4m3).collect();
    matrix.row_scales.fill(tensor_scale);
    Ok(matrix)
}
