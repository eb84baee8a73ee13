//! Runs an operation that treats each row of its output alone.

use super::buffer::{Buffer, SharedRows};
use super::simd::{Kernel, Simd};
use super::split::Split;
use super::workers::Workers;

/// `apply` must be `#[inline(always)]`, as a [`Kernel`] must.
pub trait RowOperation: Sync {
    fn apply<S: Simd>(&self, simd: S, row: usize, out: &mut [f32]);
}

/// The rows of `out` keep what they held until `operation` writes them.
pub fn for_each_row(workers: &Workers, num_rows: usize, out: &mut Buffer, operation: impl RowOperation) {
    let rows = Split::rows(num_rows);
    workers.run(rows.parts, &ForEachRow { operation, out: out.share(num_rows), rows });
}

struct ForEachRow<'a, O> {
    operation: O,
    out: SharedRows<'a>,
    rows: Split,
}

impl<O: RowOperation> Kernel for ForEachRow<'_, O> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        for row in self.rows.part(task) {
            // SAFETY: this task alone has this row.
            self.operation.apply(simd, row, unsafe { self.out.row(row) });
        }
    }
}
