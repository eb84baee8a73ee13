//! The case of low-rank adapters.

use super::inputs::{batch, bf16_bytes, filled};
use crate::Precision::{Half, Single};
use crate::{AdapterShape, Backend, CacheSlots, Dtype, HostMatrix, LowRank, Result};

const INPUTS: usize = 264;
const OUTPUTS: usize = 20;
const RANK: usize = 24;
const ROWS: usize = 21;

/// One sequence has an adapter on the second of two parts, and another has none.
pub fn add<B: Backend>(backend: &mut B) -> Result<Vec<f32>> {
    let shape = AdapterShape { inputs: INPUTS, part_outputs: vec![OUTPUTS; 2], max_rank: RANK, num_slots: 2 };
    let (a, b) = (bf16_bytes(RANK * INPUTS), bf16_bytes(OUTPUTS * RANK));
    let matrix = |bytes, columns| HostMatrix { dtype: Dtype::Bf16, columns, bytes };
    let mut adapters = backend.adapters(&shape)?;
    backend.write_adapter(
        1,
        &[None, Some(LowRank { a: matrix(&a, INPUTS), b: matrix(&b, RANK), scale: 0.125 })],
        &mut adapters,
    )?;

    let mut batch = batch(0, ROWS - 1);
    batch.set_adapter_slot(Some(1));
    batch.push(&[0], 0, CacheSlots::of_blocks(&[2]));
    let (input, mut out) = (filled(backend, ROWS, INPUTS, Half)?, filled(backend, ROWS, 2 * OUTPUTS, Half)?);
    let mut shrunk = backend.buffer(ROWS, shape.shrunk_width(), Single)?;
    backend.forward(&batch, |device| device.add_adapters(&input, &adapters, &mut shrunk, &mut out))?;
    backend.read(&out)
}
