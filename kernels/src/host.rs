//! Unquantized weights on the host.

use half::{bf16, f16};

/// The number format of a [`HostMatrix`], little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    Bf16,
    F16,
    F32,
}

impl Dtype {
    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    /// The nearest number that this format has.
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::Bf16 => bf16::from_f32(value).to_f32(),
            Self::F16 => f16::from_f32(value).to_f32(),
            Self::F32 => value,
        }
    }

    /// Decodes the number at the start of `bytes`.
    #[inline]
    pub(crate) fn decode(self, bytes: &[u8]) -> f32 {
        match self {
            Self::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }

    /// Decodes a number for each element of `out`. bf16, the usual format, has
    /// a loop of its own that the compiler can vectorise.
    #[inline(always)]
    pub fn decode_all(self, bytes: &[u8], out: &mut [f32]) {
        if self == Self::Bf16 {
            for (value, bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
                *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
            }
        } else {
            for (value, bytes) in out.iter_mut().zip(bytes.chunks_exact(self.size())) {
                *value = self.decode(bytes);
            }
        }
    }
}

/// A row-major matrix with a row for each output.
#[derive(Clone, Copy)]
pub struct HostMatrix<'a> {
    pub dtype: Dtype,
    pub columns: usize,
    pub bytes: &'a [u8],
}

impl<'a> HostMatrix<'a> {
    pub fn rows(&self) -> std::slice::ChunksExact<'a, u8> {
        self.bytes.chunks_exact(self.columns * self.dtype.size())
    }

    pub fn values(&self) -> impl Iterator<Item = f32> + use<'a> {
        let dtype = self.dtype;
        self.bytes.chunks_exact(dtype.size()).map(move |bytes| dtype.decode(bytes))
    }
}
