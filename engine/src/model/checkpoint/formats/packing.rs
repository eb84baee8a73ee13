//! Rearranges integer codes, which formats pack into 32-bit words from the lowest bits up.

use anyhow::{Result, ensure};
use inflight_kernels::QuantizedMatrix;
use rayon::prelude::*;

use super::Module;
use crate::model::unsupported::unsupported;

pub const WORD_BITS: usize = 32;

/// Code number `index` of those in `bytes`.
#[inline]
pub fn code_at(bytes: &[u8], index: usize, bits: usize) -> u8 {
    if bits == 8 { bytes[index] } else { bytes[index / 2] >> (index % 2 * 4) & 0xf }
}

/// `item(output, group)` for each, output after output.
pub fn by_output<T>(outputs: usize, num_groups: usize, item: impl Fn(usize, usize) -> T) -> Vec<T> {
    let mut items = Vec::with_capacity(outputs * num_groups);
    for output in 0..outputs {
        items.extend((0..num_groups).map(|group| item(output, group)));
    }
    items
}

/// The tensor `part` names each input's group. This puts each group's columns side by side, if they are not.
pub fn sort_by_group(matrix: &mut QuantizedMatrix, module: &Module, part: &str) -> Result<()> {
    let (columns, group_size) = (matrix.columns, matrix.format.group_size.unwrap_or(matrix.columns));
    let groups: Vec<i32> = module.words(part, &[columns])?.iter().map(|&word| i32::from_le_bytes(word)).collect();
    let mut order = Vec::from_iter(0..columns);
    order.sort_by_key(|&input| groups[input]);
    let fills_groups = order.iter().enumerate().all(|(column, &input)| groups[input] == (column / group_size) as i32);
    ensure!(fills_groups, "tensor {} does not put the inputs in groups of {group_size}", module.name_of(part));
    if order.is_sorted() {
        return Ok(());
    }
    let Ok(order) = order.into_iter().map(u16::try_from).collect::<Result<Vec<_>, _>>() else {
        return Err(unsupported(format!("tensor {} reorders more than 65,536 inputs", module.name_of(part))));
    };

    let (bits, row_bytes) = (matrix.format.encoding.bits(), matrix.format.row_bytes(columns));
    let mut sorted = vec![0; matrix.codes.len()];
    sorted.par_chunks_mut(row_bytes).zip(matrix.codes.par_chunks(row_bytes)).for_each(|(sorted, row)| {
        for (column, &input) in order.iter().enumerate() {
            sorted[column * bits / 8] |= code_at(row, input.into(), bits) << (column * bits % 8);
        }
    });
    matrix.codes = sorted.into();
    matrix.input_order = Some(order);
    Ok(())
}
