//! Quantized weights on the GPU, laid out as quantized.cuh reads them, and the kernels of each encoding.

use std::collections::BTreeMap;
use std::sync::Arc;

use half::bf16;

use super::device::{Allocation, Device, NULL};
use super::launch::Argument::{self, Int, Pointer};
use super::launch::{Kernel, Module};
use super::linear::plan::Tile;
use super::matrix::{Matrix, Weights};
use super::tensors::Vector;
use super::weights::{Conversion, WeightUploader};
use crate::minifloat::to_e4m3;
use crate::quantized::{QuantizedRow, QuantizedStack};
use crate::{Encoding, QuantizedMatrix, Result};

const THREADS: usize = 128;
/// A list of scales or zeros has a multiple of this many for each group, so that its rows can be copied in chunks.
const OUTPUT_PADDING: usize = 16;

pub struct KernelSource {
    ptx: &'static str,
    /// For few rows, and for any number.
    pub tiles: [Tile; 2],
    pub experts: &'static str,
}

impl KernelSource {
    pub fn of(encoding: Encoding) -> Self {
        let tile = |kernel, rows| Tile { kernel, rows, outputs: 128, iteration_depth: 128 };
        macro_rules! source {
            ($name:literal) => {
                Self {
                    ptx: include_str!(concat!("ptx/gemm_", $name, ".ptx")),
                    tiles: [tile(concat!("gemm_16x128_", $name), 16), tile(concat!("gemm_64x128_", $name), 64)],
                    experts: concat!("expert_gemm_", $name),
                }
            };
        }
        match encoding {
            Encoding::Int4 => source!("int4"),
            Encoding::Int8 => source!("int8"),
            Encoding::Fp8 => source!("fp8"),
            Encoding::Mxfp4 => source!("mxfp4"),
            Encoding::Nvfp4 => source!("nvfp4"),
        }
    }
}

pub struct QuantizedKernels {
    pub tiles: [(Tile, Kernel); 2],
    pub experts: Kernel,
}

impl QuantizedKernels {
    fn load(device: &Device, encoding: Encoding) -> Result<Self> {
        let KernelSource { ptx, tiles: [short, tall], experts } = KernelSource::of(encoding);
        let module = Module::load(device, ptx)?;
        // As multiply_quantized has them.
        let shared_bytes = |rows: usize| {
            let (inputs, codes, scales_and_zeros) = (rows * 320, encoding.bits() * 2048, 2048);
            let num_stages = if rows == 16 { 4 } else { 2 };
            num_stages * (inputs + codes + scales_and_zeros)
        };
        let with_kernel =
            |tile: Tile| module.kernel(tile.kernel, THREADS, shared_bytes(tile.rows)).map(|kernel| (tile, kernel));
        Ok(Self {
            tiles: [with_kernel(short)?, with_kernel(tall)?],
            experts: module.kernel(experts, THREADS, shared_bytes(tall.rows))?,
        })
    }
}

pub struct QuantizedWeights {
    pub kernels: Arc<QuantizedKernels>,
    codes: Allocation,
    row_scales: Vector,
    group_scales: Option<Allocation>,
    zeros: Option<Allocation>,
    input_orders: Option<Allocation>,
    group_size: usize,
}

impl QuantizedWeights {
    /// quantized.cuh's `WEIGHT_PARAMETERS`.
    pub fn arguments(&self) -> Vec<Argument> {
        let mut arguments = vec![Pointer(self.codes.address), Pointer(self.row_scales.of_len(self.row_scales.len))];
        for list in [&self.group_scales, &self.zeros, &self.input_orders] {
            arguments.push(Pointer(list.as_ref().map_or(NULL, |list| list.address)));
        }
        arguments.push(Int(self.group_size));
        arguments
    }
}

/// Loads an encoding's kernels with its first matrix, since the driver takes a while to compile them.
#[derive(Default)]
pub struct QuantizedLoader(BTreeMap<Encoding, Arc<QuantizedKernels>>);

impl QuantizedLoader {
    pub fn upload(
        &mut self,
        device: &Device,
        uploader: &mut WeightUploader,
        num_experts: usize,
        parts: &[QuantizedMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Matrix> {
        let stack = QuantizedStack::new(num_experts, parts);
        let format = stack.format;
        let conversion = if format.encoding.bits() == 4 { Conversion::EvenCodesFirst } else { Conversion::None };
        let codes: Vec<_> = parts.iter().map(|part| (&*part.codes, conversion)).collect();
        let row_scales: Vec<f32> = stack.rows.iter().map(|row| row.scale).collect();
        let mut upload = |bytes: &[u8]| uploader.upload(device, &[(bytes, Conversion::None)]);
        let weights = QuantizedWeights {
            kernels: self.kernels(device, format.encoding)?,
            row_scales: Vector::upload(device, &row_scales)?,
            group_scales: format.group_size.map(|_| upload(&stored_scales(&stack))).transpose()?,
            zeros: format.has_zeros.then(|| upload(&by_group(&stack, |row, group| row.zeros[group]))).transpose()?,
            input_orders: stack.input_orders.as_ref().map(|orders| device.copy_to_new(orders)).transpose()?,
            group_size: format.group_size.unwrap_or(stack.inputs),
            codes: uploader.upload(device, &codes)?,
        };
        Matrix::new(device, Weights::Quantized(Box::new(weights)), [stack.rows.len(), stack.inputs], bias)
    }

    fn kernels(&mut self, device: &Device, encoding: Encoding) -> Result<Arc<QuantizedKernels>> {
        if let Some(kernels) = self.0.get(&encoding) {
            return Ok(Arc::clone(kernels));
        }
        let kernels = Arc::new(QuantizedKernels::load(device, encoding)?);
        self.0.insert(encoding, Arc::clone(&kernels));
        Ok(kernels)
    }
}

/// As encodings.cuh reads them.
fn stored_scales(stack: &QuantizedStack) -> Vec<u8> {
    match stack.format.encoding {
        Encoding::Mxfp4 => by_group(stack, |row, group| (row.group_scales[group].to_bits() >> 23) as u8),
        Encoding::Nvfp4 => by_group(stack, |row, group| to_e4m3(row.group_scales[group])),
        Encoding::Int4 | Encoding::Int8 | Encoding::Fp8 => {
            by_group(stack, |row, group| bf16::from_f32(row.group_scales[group]).to_le_bytes()).into_flattened()
        }
    }
}

/// A list by expert, then by group, then by output.
fn by_group<T: Copy + Default>(stack: &QuantizedStack, item: impl Fn(&QuantizedRow, usize) -> T) -> Vec<T> {
    let (num_groups, stride) = (stack.format.num_groups(stack.inputs), stack.outputs.next_multiple_of(OUTPUT_PADDING));
    let mut list = vec![T::default(); stack.rows.len() / stack.outputs * num_groups * stride];
    for (rows, list) in stack.rows.chunks(stack.outputs).zip(list.chunks_mut(num_groups * stride)) {
        // A few rows at a time, so that both sides of the transposition stay in the cache.
        for (piece, rows) in rows.chunks(OUTPUT_PADDING).enumerate() {
            for group in 0..num_groups {
                for (target, row) in list[group * stride + piece * OUTPUT_PADDING..].iter_mut().zip(rows) {
                    *target = item(row, group);
                }
            }
        }
    }
    list
}
