//! Quantized weights on the host, in the one form that every backend can pack. Each stored format is decoded into it.
//!
//! ```text
//! weight = row_scale * group_scale * (value of the code - zero)
//! ```

use std::borrow::Cow;

use crate::minifloat::{from_e2m1, from_e4m3};

/// A quantized matrix has a multiple of this many columns. So has a group, except in NVFP4.
pub const QUANTIZED_COLUMNS: usize = 32;

/// What a weight's code means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    /// Unsigned. Without zeros of its own, a matrix has its zero in the middle of the range.
    Int4,
    Int8,
    /// E4M3, and never its NaN.
    Fp8,
    /// E2M1, in groups of 32 whose scales are powers of two.
    Mxfp4,
    /// E2M1, in groups of 16 whose scales E4M3 holds.
    Nvfp4,
}

impl Encoding {
    pub const ALL: [Self; 5] = [Self::Int4, Self::Int8, Self::Fp8, Self::Mxfp4, Self::Nvfp4];

    pub const fn bits(self) -> usize {
        match self {
            Self::Int4 | Self::Mxfp4 | Self::Nvfp4 => 4,
            Self::Int8 | Self::Fp8 => 8,
        }
    }

    pub const fn default_zero(self) -> u8 {
        match self {
            Self::Int4 => 8,
            Self::Int8 => 128,
            Self::Fp8 | Self::Mxfp4 | Self::Nvfp4 => 0,
        }
    }

    fn value(self, code: u8) -> f32 {
        match self {
            Self::Int4 | Self::Int8 => code.into(),
            Self::Fp8 => from_e4m3(code),
            Self::Mxfp4 | Self::Nvfp4 => from_e2m1(code),
        }
    }
}

/// All that the matrices of one stack must have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantizedFormat {
    pub encoding: Encoding,
    /// How many neighbouring columns share a scale. A row's last group may be shorter.
    pub group_size: Option<usize>,
    /// Only integers in groups may.
    pub has_zeros: bool,
}

impl QuantizedFormat {
    /// What rounding to 4 bits at load gives, for a backend that has no way of its own.
    pub const ROUNDED_INT4: Self = Self { encoding: Encoding::Int4, group_size: Some(32), has_zeros: false };
    pub const MXFP4: Self = Self { encoding: Encoding::Mxfp4, group_size: Some(32), has_zeros: false };
    pub const NVFP4: Self = Self { encoding: Encoding::Nvfp4, group_size: Some(16), has_zeros: false };

    pub fn with_row_scales(encoding: Encoding) -> Self {
        Self { encoding, group_size: None, has_zeros: false }
    }

    pub fn num_groups(self, columns: usize) -> usize {
        self.group_size.map_or(0, |size| columns.div_ceil(size))
    }

    pub fn row_bytes(self, columns: usize) -> usize {
        columns * self.encoding.bits() / 8
    }
}

/// A row for each output. Every list goes row by row.
#[derive(Clone)]
pub struct QuantizedMatrix<'a> {
    pub format: QuantizedFormat,
    pub columns: usize,
    /// Of two codes in a byte, the first is in the low bits.
    pub codes: Cow<'a, [u8]>,
    pub row_scales: Vec<f32>,
    /// These two are empty if the format has none.
    pub group_scales: Vec<f32>,
    pub zeros: Vec<u8>,
    /// For each column, the input that it multiplies, if that is not the one of the same number. Only integers have it.
    pub input_order: Option<Vec<u16>>,
}

#[derive(Clone, Copy, Default)]
pub struct QuantizedRow<'a> {
    pub codes: &'a [u8],
    pub scale: f32,
    pub group_scales: &'a [f32],
    pub zeros: &'a [u8],
}

impl QuantizedMatrix<'_> {
    pub(crate) fn rows(&self) -> impl Iterator<Item = QuantizedRow<'_>> {
        let (row_bytes, num_groups) = (self.format.row_bytes(self.columns), self.format.num_groups(self.columns));
        let num_zeros = if self.format.has_zeros { num_groups } else { 0 };
        self.row_scales.iter().enumerate().map(move |(row, &scale)| QuantizedRow {
            codes: &self.codes[row * row_bytes..][..row_bytes],
            scale,
            group_scales: &self.group_scales[row * num_groups..][..num_groups],
            zeros: &self.zeros[row * num_zeros..][..num_zeros],
        })
    }

    /// The weights, with a column for each input in turn.
    pub fn values(&self) -> Vec<f32> {
        let QuantizedFormat { encoding, group_size, .. } = self.format;
        let mut values = vec![0.0; self.row_scales.len() * self.columns];
        for (row, values) in self.rows().zip(values.chunks_mut(self.columns)) {
            for column in 0..self.columns {
                let code = if encoding.bits() == 8 {
                    row.codes[column]
                } else {
                    row.codes[column / 2] >> (column % 2 * 4) & 15
                };
                let group = column / group_size.unwrap_or(self.columns);
                let zero = row.zeros.get(group).copied().unwrap_or(encoding.default_zero());
                let scale = row.scale * row.group_scales.get(group).unwrap_or(&1.0);
                values[self.input_of(column)] = scale * (encoding.value(code) - f32::from(zero));
            }
        }
        values
    }

    fn input_of(&self, column: usize) -> usize {
        self.input_order.as_ref().map_or(column, |order| order[column].into())
    }
}

/// Matrices that are packed into one. A dense layer is one expert.
pub struct QuantizedStack<'a> {
    pub format: QuantizedFormat,
    pub inputs: usize,
    /// Of each expert.
    pub outputs: usize,
    pub rows: Vec<QuantizedRow<'a>>,
    /// Each expert's [`QuantizedMatrix::input_order`] in turn, if any has one.
    pub input_orders: Option<Vec<u16>>,
}

impl<'a> QuantizedStack<'a> {
    pub fn new(num_experts: usize, parts: &'a [QuantizedMatrix]) -> Self {
        let (format, inputs) = (parts[0].format, parts[0].columns);
        assert!(inputs.is_multiple_of(QUANTIZED_COLUMNS));
        assert!(parts.iter().all(|part| part.format == format && part.columns == inputs));
        let mut input_orders = None;
        if parts.iter().any(|part| part.input_order.is_some()) {
            assert!(parts.len().is_multiple_of(num_experts));
            let orders = input_orders.insert(Vec::new());
            for of_expert in parts.chunks(parts.len() / num_experts) {
                assert!(of_expert.iter().all(|part| part.input_order == of_expert[0].input_order));
                orders.extend((0..inputs).map(|column| of_expert[0].input_of(column) as u16));
            }
        }
        let rows: Vec<_> = parts.iter().flat_map(QuantizedMatrix::rows).collect();
        Self { format, inputs, outputs: rows.len() / num_experts, rows, input_orders }
    }
}
