//! The cases of an encoder's operations.

use super::dense::WIDTH;
use super::inputs::{filled, norm, numbers};
use crate::Precision::{Half, Single};
use crate::{Batch, EncoderBackend, EncoderRow, Heads, LayerNorm, PlainActivation, Pooling, Result};

/// The second needs more than one tile of queries and of keys.
const LENGTHS: [u32; 2] = [3, 70];
const ROWS: usize = (LENGTHS[0] + LENGTHS[1]) as usize;

fn batch() -> Batch {
    let mut batch = Batch::default();
    for len in LENGTHS {
        let row = |position| EncoderRow { position, token_type: position % 2 };
        batch.push_whole(&vec![0; len as usize], (0..len).map(row));
    }
    batch
}

pub fn add_positions<B: EncoderBackend>(backend: &mut B) -> Result<Vec<f32>> {
    let (positions, token_types) = (backend.vector(&numbers(70 * WIDTH))?, backend.vector(&numbers(2 * WIDTH))?);
    let mut residual = filled(backend, ROWS, WIDTH, Single)?;
    backend.forward(&batch(), |device| device.add_positions(&positions, &token_types, &mut residual))?;
    backend.read(&residual)
}

pub fn add_layer_norm<B: EncoderBackend>(backend: &B) -> Result<Vec<f32>> {
    let (mut residual, update) = (filled(backend, 3, WIDTH, Single)?, filled(backend, 4, WIDTH, Half)?);
    let norm =
        LayerNorm { weight: norm(backend, WIDTH)?.weight, bias: backend.vector(&numbers(WIDTH))?, epsilon: 0.01 };
    let mut out = backend.buffer(3, WIDTH, Half)?;
    backend.add_layer_norm(&mut residual, Some(&update), &norm, &mut out)?;
    Ok([backend.read(&residual)?, backend.read(&out)?].concat())
}

pub fn activate<B: EncoderBackend>(backend: &B, activation: PlainActivation) -> Result<Vec<f32>> {
    let mut values = filled(backend, 3, WIDTH, Half)?;
    backend.activate(activation, &mut values)?;
    backend.read(&values)
}

pub fn attend<B: EncoderBackend>(backend: &mut B, dim: usize) -> Result<Vec<f32>> {
    let heads = Heads { query: 2, kv: 2, dim };
    let qkv = filled(backend, ROWS, heads.qkv_width(), Half)?;
    let mut out = backend.buffer(ROWS, heads.query_width(), Half)?;
    backend.forward(&batch(), |device| device.bidirectional_attention(&qkv, heads, &mut out))?;
    backend.read(&out)
}

/// An embedding is written in f32, and a classifier's input in bf16.
pub fn pool<B: EncoderBackend>(backend: &mut B, pooling: Pooling) -> Result<Vec<f32>> {
    let input = filled(backend, ROWS, WIDTH, Single)?;
    let mut results = Vec::new();
    for precision in [Half, Single] {
        let mut out = backend.buffer(LENGTHS.len(), WIDTH, precision)?;
        backend.forward(&batch(), |device| device.pool(&input, pooling, &mut out))?;
        results.extend(backend.read(&out)?);
    }
    Ok(results)
}
