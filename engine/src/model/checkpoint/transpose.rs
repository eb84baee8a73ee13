//! Exchanges a matrix's rows and columns.

use rayon::prelude::*;

/// The rows of the result that one task writes. So many of both sides stay in the cache together.
const ROWS_PER_TASK: usize = 32;

pub fn transpose<const BYTES: usize>(items: &[[u8; BYTES]], columns: usize) -> Vec<[u8; BYTES]> {
    let rows = items.len() / columns;
    let mut transposed = vec![[0; BYTES]; items.len()];
    transposed.par_chunks_mut(ROWS_PER_TASK * rows).enumerate().for_each(|(task, own)| {
        for (index, row) in items.chunks_exact(columns).enumerate() {
            for (new_row, item) in own.chunks_exact_mut(rows).zip(&row[task * ROWS_PER_TASK..]) {
                new_row[index] = *item;
            }
        }
    });
    transposed
}
