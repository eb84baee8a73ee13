//! An unquantized matrix, which is copied only if it must be rearranged.

use std::borrow::Cow;

use inflight_kernels::{Dtype, HostMatrix};

use super::transpose::transpose;
use crate::model::tensor_spec::Slice;

#[derive(Clone)]
pub struct FloatMatrix<'a> {
    pub dtype: Dtype,
    pub columns: usize,
    pub bytes: Cow<'a, [u8]>,
}

impl FloatMatrix<'_> {
    pub fn host(&self) -> HostMatrix<'_> {
        HostMatrix { dtype: self.dtype, columns: self.columns, bytes: &self.bytes }
    }

    pub fn borrowed(&self) -> FloatMatrix<'_> {
        FloatMatrix { dtype: self.dtype, columns: self.columns, bytes: Cow::Borrowed(&self.bytes) }
    }

    pub fn into_owned(self) -> FloatMatrix<'static> {
        FloatMatrix { dtype: self.dtype, columns: self.columns, bytes: self.bytes.into_owned().into() }
    }

    pub fn sliced(self, slice: Slice) -> Self {
        let columns = match slice {
            Slice::Whole => return self,
            Slice::Rows { .. } => self.columns,
            Slice::Columns { count, .. } => self.columns / count,
        };
        Self { dtype: self.dtype, columns, bytes: slice.of(&self.bytes, self.host().rows().len()).into() }
    }

    pub fn transposed(self) -> Self {
        let bytes = match self.dtype {
            Dtype::Bf16 | Dtype::F16 => transpose::<2>(self.bytes.as_chunks().0, self.columns).into_flattened(),
            Dtype::F32 => transpose::<4>(self.bytes.as_chunks().0, self.columns).into_flattened(),
        };
        Self { dtype: self.dtype, columns: self.host().rows().len(), bytes: bytes.into() }
    }
}
