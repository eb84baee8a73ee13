//! Vectors and activations on the GPU.

use half::bf16;

use super::device::{Address, Allocation, Device, NULL};
use super::launch::Argument::{self, Float, Pointer};
use super::launch::CHUNK;
use crate::{Norm, Precision, Result};

/// `f32`s, padded with zeros to whole chunks.
pub struct Vector {
    memory: Allocation,
    pub len: usize,
}

impl Vector {
    pub fn upload(device: &Device, values: &[f32]) -> Result<Self> {
        let mut padded = values.to_vec();
        padded.resize(values.len().next_multiple_of(CHUNK), 0.0);
        Ok(Self { memory: device.copy_to_new(&padded)?, len: values.len() })
    }

    /// The address, for a kernel that expects `len` numbers.
    pub fn of_len(&self, len: usize) -> Address {
        assert_eq!(self.len, len);
        self.memory.address
    }
}

/// The weights and the epsilon, for a kernel that does without a norm whose weights are null.
pub fn norm_arguments(norm: Option<&Norm<Vector>>, width: usize) -> [Argument; 2] {
    match norm {
        Some(norm) => [Pointer(norm.weight.of_len(width)), Float(norm.epsilon)],
        None => [Pointer(NULL), Float(0.0)],
    }
}

/// Rows of bf16 or f32, each padded to whole chunks.
pub struct Buffer {
    memory: Allocation,
    max_rows: usize,
    pub rows: usize,
    pub width: usize,
    pub precision: Precision,
}

impl Buffer {
    pub fn new(device: &Device, max_rows: usize, width: usize, precision: Precision) -> Result<Self> {
        let number_bytes = if precision == Precision::Half { size_of::<bf16>() } else { size_of::<f32>() };
        let memory = device.allocate(max_rows * width.next_multiple_of(CHUNK) * number_bytes)?;
        let mut buffer = Self { memory, max_rows, rows: 0, width, precision };
        if width == 1 {
            // Gives the padding a value, for `read`.
            buffer.write(device, &vec![0.0; max_rows])?;
            buffer.rows = 0;
        }
        Ok(buffer)
    }

    /// The numbers from one row to the next.
    pub fn stride(&self) -> usize {
        self.width.next_multiple_of(CHUNK)
    }

    /// The address, for a kernel that expects this shape.
    pub fn holding(&self, rows: usize, width: usize, precision: Precision) -> Address {
        assert!(rows <= self.max_rows && (self.width, self.precision) == (width, precision));
        self.memory.address
    }

    /// The same, for a kernel that writes the rows.
    pub fn receiving(&mut self, rows: usize, width: usize, precision: Precision) -> Address {
        self.rows = rows;
        self.holding(rows, width, precision)
    }

    pub fn write(&mut self, device: &Device, values: &[f32]) -> Result<()> {
        self.rows = values.len() / self.width;
        let padding = std::iter::repeat_n(0.0, self.stride() - self.width);
        let padded = values.chunks_exact(self.width).flat_map(|row| row.iter().copied().chain(padding.clone()));
        match self.precision {
            Precision::Half => device.copy_in(&padded.map(bf16::from_f32).collect::<Vec<_>>(), &mut self.memory, 0),
            Precision::Single => device.copy_in(&padded.collect::<Vec<_>>(), &mut self.memory, 0),
        }
    }

    pub fn read(&self, device: &Device, rows: usize) -> Result<Vec<f32>> {
        if self.width == self.stride() {
            return self.numbers(device, 0..rows * self.width);
        }
        // A step can have hundreds of scores, and each copy waits for the GPU.
        if self.width == 1 {
            return Ok(self.numbers(device, 0..rows * self.stride())?.into_iter().step_by(self.stride()).collect());
        }
        // Padding was never written, so these rows are copied one by one.
        let mut values = Vec::new();
        for start in (0..rows).map(|row| row * self.stride()) {
            values.extend(self.numbers(device, start..start + self.width)?);
        }
        Ok(values)
    }

    fn numbers(&self, device: &Device, indices: std::ops::Range<usize>) -> Result<Vec<f32>> {
        match self.precision {
            Precision::Half => Ok(device.copy_out(&self.memory, indices)?.into_iter().map(bf16::to_f32).collect()),
            Precision::Single => device.copy_out(&self.memory, indices),
        }
    }
}
