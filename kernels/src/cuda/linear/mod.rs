//! Launches of the linear layers: a GEMV kernel for up to 16 rows, and beyond that the GEMM that `plan` chooses.
//! Quantized weights bring their own two GEMMs.

pub mod plan;

use self::plan::{GemmPlan, LayerSize, TILE_32X128, TILE_64X128, TILE_128X128, TILE_128X256, Tile};
use super::device::{Allocation, Device};
use super::launch::Argument::{self, Int, Pointer};
use super::launch::{CHUNK, Kernel, Module};
use super::launch_log::Variant;
use super::matrix::{Matrix, Weights};
use super::tensors::Buffer;
use crate::Precision::{Half, Single};
use crate::Result;

/// Each with the most rows that it takes.
const GEMV_KERNELS: [(usize, &str); 2] = [(8, "gemv_8"), (16, "gemv_16")];
const GEMV_OUTPUTS: usize = 16;
/// For the pipeline stages of gemm.cu.
const GEMM_SHARED_BYTES: usize = 96 << 10;
const SUM_PARTS: &str = "sum_parts";

pub fn variants() -> Vec<Variant> {
    let mut variants = gemm_variants(&[TILE_32X128, TILE_64X128, TILE_128X128, TILE_128X256]);
    variants.extend(GEMV_KERNELS.map(|(_, name)| Variant::whole(name)));
    variants
}

pub fn gemm_variants(tiles: &[Tile]) -> Vec<Variant> {
    tiles.iter().flat_map(|tile| Variant::whole_and_split(tile.kernel)).chain([Variant::whole(SUM_PARTS)]).collect()
}

pub struct Linear {
    gemv: Vec<(usize, Kernel)>,
    gemm: Vec<(Tile, Kernel)>,
    sum_parts: Kernel,
    multiprocessors: usize,
    parts: Allocation,
}

impl Linear {
    pub fn new(device: &Device) -> Result<Self> {
        let gemv = Module::load(device, include_str!("../ptx/gemv.ptx"))?;
        let few_rows = Module::load(device, include_str!("../ptx/gemm_few_rows.ptx"))?;
        let many_rows = Module::load(device, include_str!("../ptx/gemm.ptx"))?;
        let gemv = GEMV_KERNELS.iter().map(|&(max_rows, name)| Ok((max_rows, gemv.kernel(name, 256, 0)?)));
        let multiprocessors = device.gpu.multiprocessors;
        Ok(Self {
            gemv: gemv.collect::<Result<_>>()?,
            gemm: vec![
                (TILE_32X128, few_rows.kernel(TILE_32X128.kernel, 128, 0)?),
                (TILE_64X128, few_rows.kernel(TILE_64X128.kernel, 128, 0)?),
                (TILE_128X128, many_rows.kernel(TILE_128X128.kernel, 128, GEMM_SHARED_BYTES)?),
                (TILE_128X256, many_rows.kernel(TILE_128X256.kernel, 256, GEMM_SHARED_BYTES)?),
            ],
            sum_parts: Module::load(device, include_str!("../ptx/sum_parts.ptx"))?.kernel(SUM_PARTS, 128, 0)?,
            multiprocessors,
            parts: device.allocate(plan::max_part_numbers(multiprocessors) * size_of::<f32>())?,
        })
    }

    pub fn plan_for(&mut self, device: &Device, multiprocessors: usize) -> Result<()> {
        self.multiprocessors = multiprocessors;
        device.reserve(&mut self.parts, plan::max_part_numbers(multiprocessors) * size_of::<f32>())
    }

    pub fn multiply(&self, input: &Buffer, weights: &Matrix, out: &mut Buffer) -> Result<()> {
        let (rows, &Matrix { inputs, outputs, .. }) = (input.rows, weights);
        // linear.cuh's parameters.
        let operands =
            [&[Pointer(input.holding(rows, inputs, Half))], &weights.arguments()[..], &[Int(inputs)]].concat();
        let output = [
            Pointer(weights.bias()),
            Pointer(out.receiving(rows, outputs, out.precision)),
            Int(usize::from(out.precision == Single)),
            Int(rows),
            Int(outputs),
        ];
        if rows == 0 {
            return Ok(());
        }
        let layer = LayerSize { rows, inputs, outputs };
        if let Weights::Quantized(weights) = &weights.weights {
            let [short, tall] = &weights.kernels.tiles;
            let (tile, kernel) = if rows <= short.0.rows { short } else { tall };
            return self.gemm(kernel, GemmPlan::with_tile(*tile, layer, self.multiprocessors), &operands, &output);
        }
        if let Some((_, gemv)) = self.gemv.iter().find(|(max_rows, _)| rows <= *max_rows) {
            return gemv.launch([outputs.div_ceil(GEMV_OUTPUTS), 1, 1], &[&operands[..], &output].concat());
        }
        let plan = GemmPlan::new(layer, self.multiprocessors);
        let (_, kernel) = self.gemm.iter().find(|(tile, _)| *tile == plan.tile).expect("each tile has a kernel");
        self.gemm(kernel, plan, &operands, &output)
    }

    fn gemm(&self, kernel: &Kernel, plan: GemmPlan, operands: &[Argument], output: &[Argument]) -> Result<()> {
        let tile = plan.tile;
        let parts = [Pointer(self.parts.address), Int(plan.whole_tiles), Int(plan.num_parts)];
        kernel.launch_variant(plan.split_tiles > 0, [plan.num_blocks(), 1, 1], &[operands, output, &parts].concat())?;

        let grid = [plan.split_tiles, tile.rows * tile.outputs / (self.sum_parts.threads * CHUNK), 1];
        self.sum_parts.launch(grid, &[output, &parts, &[Int(tile.rows), Int(tile.outputs)]].concat())
    }
}
