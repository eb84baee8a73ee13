//! Slots for low-rank adapters on the GPU, and the launches that apply them.

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::device::{Allocation, Device};
use super::launch::Argument::{Int, Pointer};
use super::launch::{CHUNK, Kernel, Module};
use super::step::StepLayout;
use super::tensors::Buffer;
use crate::Precision::{Half, Single};
use crate::adapters::RANK_STEP;
use crate::{AdapterShape, HostMatrix, LowRank, Result};

pub const KERNELS: [&str; 2] = ["adapter_shrink", "adapter_expand"];

/// adapters.cu's `AdapterPart`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    rank: u32,
    scale: f32,
    first_output: u32,
    outputs: u32,
    a_start: u32,
    b_start: u32,
}

pub struct Adapters {
    shape: AdapterShape,
    weights: Allocation,
    /// Each slot's parts in turn.
    parts: Allocation,
}

impl Adapters {
    pub fn new(device: &Device, shape: &AdapterShape) -> Result<Self> {
        let parts = device.copy_to_new(&vec![Part::zeroed(); shape.num_slots * shape.part_outputs.len()])?;
        Ok(Self { shape: shape.clone(), weights: device.allocate(shape.num_bytes())?, parts })
    }

    /// The copies are queued behind the steps that may still use the slot.
    pub fn write(&mut self, device: &Device, slot: usize, new_parts: &[Option<LowRank>]) -> Result<()> {
        self.shape.assert_fits(new_parts);
        let slot_start = slot * self.shape.num_bytes() / self.shape.num_slots;
        let (mut numbers, mut parts) = (Vec::new(), Vec::new());
        let mut append = |matrix: HostMatrix, rows: usize, columns: usize| {
            let start = (slot_start / size_of::<bf16>() + numbers.len()) / CHUNK;
            numbers.extend(padded(matrix, rows, columns));
            start as u32
        };
        for (index, new) in new_parts.iter().enumerate() {
            let Some(LowRank { a, b, scale }) = *new else {
                parts.push(Part::zeroed());
                continue;
            };
            let (rank, outputs) = (b.columns.next_multiple_of(RANK_STEP), self.shape.part_outputs[index]);
            parts.push(Part {
                rank: rank as u32,
                scale,
                first_output: self.shape.first_output(index) as u32,
                outputs: outputs as u32,
                a_start: append(a, rank, self.shape.inputs),
                b_start: append(b, outputs, rank),
            });
        }
        if !numbers.is_empty() {
            device.copy_in(&numbers, &mut self.weights, slot_start)?;
        }
        device.copy_in(&parts, &mut self.parts, slot * size_of_val(&parts[..]))
    }
}

/// `matrix` in the top left corner of zeros.
fn padded(matrix: HostMatrix, rows: usize, columns: usize) -> Vec<bf16> {
    let mut numbers = vec![bf16::ZERO; rows * columns];
    let mut values = vec![0.0; matrix.columns];
    for (numbers, row) in numbers.chunks_mut(columns).zip(matrix.rows()) {
        matrix.dtype.decode_all(row, &mut values);
        for (number, &value) in numbers.iter_mut().zip(&values) {
            *number = bf16::from_f32(value);
        }
    }
    numbers
}

pub struct AdapterKernels {
    shrink: Kernel,
    expand: Kernel,
}

impl AdapterKernels {
    pub fn new(device: &Device) -> Result<Self> {
        let module = Module::load(device, include_str!("ptx/adapters.ptx"))?;
        Ok(Self { shrink: module.kernel(KERNELS[0], 256, 0)?, expand: module.kernel(KERNELS[1], 256, 0)? })
    }

    /// A step without adapters has no tiles, and launches nothing.
    pub fn add(
        &self,
        step: &StepLayout,
        input: &Buffer,
        adapters: &Adapters,
        shrunk: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let (shape, tiles, rows) = (&adapters.shape, step.adapter_tiles, step.rows.len);
        let common = [
            Pointer(tiles.address),
            Pointer(adapters.parts.address),
            Pointer(adapters.weights.address),
            Pointer(shrunk.receiving(rows, shape.shrunk_width(), Single)),
            Int(shape.padded_rank()),
        ];
        let grid = |pieces: usize| [tiles.len, pieces, shape.part_outputs.len()];
        let input = [Pointer(input.holding(rows, shape.inputs, Half)), Int(shape.inputs)];
        self.shrink.launch(grid(shape.padded_rank() / RANK_STEP), &[&common[..], &input].concat())?;

        let widest = shape.part_outputs.iter().copied().max().unwrap_or(0);
        let output = [
            Pointer(out.holding(rows, shape.outputs(), out.precision)),
            Int(usize::from(out.precision == Single)),
            Int(out.stride()),
        ];
        self.expand.launch(grid(widest.div_ceil(self.expand.threads)), &[&common[..], &output].concat())
    }
}
