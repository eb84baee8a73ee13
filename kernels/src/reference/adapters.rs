//! Low-rank adapters.

use std::collections::HashMap;

use super::{Rows, dot};
use crate::{AdapterShape, Batch, HostMatrix, LowRank};

pub struct Adapters {
    shape: AdapterShape,
    slots: HashMap<usize, Vec<Part>>,
}

struct Part {
    first_output: usize,
    a: Rows,
    b: Rows,
    scale: f32,
}

impl Adapters {
    pub fn new(shape: &AdapterShape) -> Self {
        Self { shape: shape.clone(), slots: HashMap::new() }
    }

    pub fn write(&mut self, slot: usize, parts: &[Option<LowRank>]) {
        self.shape.assert_fits(parts);
        let rows =
            |matrix: HostMatrix| Vec::from_iter(matrix.values()).chunks(matrix.columns).map(<[f32]>::to_vec).collect();
        let mut held = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            if let Some(LowRank { a, b, scale }) = *part {
                held.push(Part { first_output: self.shape.first_output(index), a: rows(a), b: rows(b), scale });
            }
        }
        self.slots.insert(slot, held);
    }

    pub fn add(&self, batch: &Batch, input: &Rows, out: &mut Rows) {
        for ((input, out), (span, _)) in input.iter().zip(out).zip(batch.positions()) {
            let Some(parts) = span.adapter_slot.and_then(|slot| self.slots.get(&slot)) else { continue };
            for Part { first_output, a, b, scale } in parts {
                let shrunk: Vec<f32> = a.iter().map(|row| dot(row, input)).collect();
                for (out, row) in out[*first_output..].iter_mut().zip(b) {
                    *out += scale * dot(row, &shrunk);
                }
            }
        }
    }
}
