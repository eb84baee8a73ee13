//! Unquantized weights in bf16, f16 or f32. The kernels know these as they are stored, so a matrix is not copied.

use anyhow::{Result, bail};
use inflight_kernels::Dtype;

use super::FloatMatrix;
use super::tensors::Tensors;

/// The last part of the name of a module's weights, in one format or another.
const WEIGHT_PARTS: [&str; 3] = ["weight", "qweight", "weight_packed"];

/// In any format.
pub fn has_matrix(tensors: &Tensors, module: &str) -> bool {
    WEIGHT_PARTS.iter().any(|part| tensors.dtype(&format!("{module}.{part}")).is_ok())
}

pub fn matrix<'a>(tensors: &'a Tensors, module: &str, shape: [usize; 2]) -> Result<FloatMatrix<'a>> {
    let name = format!("{module}.weight");
    if tensors.dtype(&name).is_err() && has_matrix(tensors, module) {
        bail!("{module} is quantized, but not as a quantization_config in config.json describes");
    }
    let (dtype, bytes) = read(tensors, &name, &shape)?;
    Ok(FloatMatrix { dtype, columns: shape[1], bytes: bytes.into() })
}

/// The `count` matrices of one tensor.
pub fn matrices<'a>(tensors: &'a Tensors, name: &str, count: usize, shape: [usize; 2]) -> Result<Vec<FloatMatrix<'a>>> {
    let (dtype, bytes) = read(tensors, name, &[count, shape[0], shape[1]])?;
    let matrix = |bytes: &'a [u8]| FloatMatrix { dtype, columns: shape[1], bytes: bytes.into() };
    Ok(bytes.chunks_exact(bytes.len() / count).map(matrix).collect())
}

/// All the numbers of a small tensor.
pub fn values(tensors: &Tensors, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    let (dtype, bytes) = read(tensors, name, shape)?;
    Ok(FloatMatrix { dtype, columns: 1, bytes: bytes.into() }.host().values().collect())
}

fn read<'a>(tensors: &'a Tensors, name: &str, shape: &[usize]) -> Result<(Dtype, &'a [u8])> {
    let dtype = match tensors.dtype(name)? {
        safetensors::Dtype::BF16 => Dtype::Bf16,
        safetensors::Dtype::F16 => Dtype::F16,
        safetensors::Dtype::F32 => Dtype::F32,
        other => bail!(
            "tensor {name} is {other:?}. It must be bf16, f16 or f32, unless a quantization_config in config.json describes it"
        ),
    };
    Ok((dtype, tensors.bytes(name, shape)?))
}
