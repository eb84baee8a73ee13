//! Moves a matrix to the GPU. Several threads read and convert it, piece by piece, into pinned memory: one
//! alone would be held up by page faults in the checkpoint, far below the speed of the bus.

use std::ops::Range;

use half::bf16;

use super::device::{Allocation, Device};
use super::pinned::Uploader;
use crate::{Dtype, HostMatrix, Result};

/// They mostly wait for the disk, so there may be more of them than cores.
const THREADS: usize = 8;
/// As it lies on the GPU.
const PIECE_BYTES: usize = 2 << 20;

/// What is done to a matrix's bytes on the way.
#[derive(Clone, Copy)]
pub enum Conversion {
    None,
    ToBf16(Dtype),
    /// Puts each eight 4-bit codes in the order 0, 2, 4, 6, 1, 3, 5, 7.
    EvenCodesFirst,
}

impl Conversion {
    /// How many bytes become one.
    fn shrinks_by(self) -> usize {
        if let Self::ToBf16(dtype) = self { dtype.size() / size_of::<bf16>() } else { 1 }
    }

    pub fn apply(self, from: &[u8], to: &mut [u8]) {
        match self {
            Self::None | Self::ToBf16(Dtype::Bf16) => to.copy_from_slice(from),
            Self::ToBf16(dtype) => {
                let values = HostMatrix { dtype, columns: 1, bytes: from }.values();
                for (bytes, value) in to.as_chunks_mut().0.iter_mut().zip(values) {
                    *bytes = bf16::from_f32(value).to_le_bytes();
                }
            }
            Self::EvenCodesFirst => {
                for (to, &[a, b, c, d]) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
                    *to = [a & 0xf | b << 4, c & 0xf | d << 4, a >> 4 | b & 0xf0, c >> 4 | d & 0xf0];
                }
            }
        }
    }
}

struct Piece<'a> {
    source: &'a [u8],
    conversion: Conversion,
    /// In bytes of the matrix on the GPU.
    target: Range<usize>,
}

/// Keeps its pinned memory from one matrix to the next, since pinning is slow.
#[derive(Default)]
pub struct WeightUploader {
    of_thread: Vec<Uploader>,
}

impl WeightUploader {
    /// Lays `parts` one after the other. They have been read when this returns.
    pub fn upload(&mut self, device: &Device, parts: &[(&[u8], Conversion)]) -> Result<Allocation> {
        let pieces = cut(parts);
        let memory = device.allocate(pieces.last().map_or(0, |piece| piece.target.end))?;
        let to = &memory;
        let num_threads = pieces.len().min(THREADS);
        while self.of_thread.len() < num_threads {
            self.of_thread.push(Uploader::new(device, PIECE_BYTES)?);
        }
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (index, uploader) in self.of_thread[..num_threads].iter_mut().enumerate() {
                let mut own = pieces.iter().skip(index).step_by(num_threads);
                threads.push(scope.spawn(move || own.try_for_each(|piece| piece.upload(device, uploader, to))));
            }
            threads.into_iter().try_for_each(|thread| thread.join().expect("uploading does not panic"))
        })?;
        Ok(memory)
    }
}

fn cut<'a>(parts: &[(&'a [u8], Conversion)]) -> Vec<Piece<'a>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for &(bytes, conversion) in parts {
        for source in bytes.chunks(PIECE_BYTES * conversion.shrinks_by()) {
            let end = start + source.len() / conversion.shrinks_by();
            pieces.push(Piece { source, conversion, target: start..end });
            start = end;
        }
    }
    pieces
}

impl Piece<'_> {
    fn upload(&self, device: &Device, uploader: &mut Uploader, to: &Allocation) -> Result<()> {
        uploader.upload(device, to, self.target.clone(), |buffer| self.conversion.apply(self.source, buffer))
    }
}
