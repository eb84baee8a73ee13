//! The bytes of one global allocation, and which of them have been written.
//!
//! Both start as zeroed memory that the system maps only when it is touched, and whole pages are marked without
//! touching either. So a gigabyte costs next to nothing until it is used, even after it is filled with zeros.
//! They are mappings of their own, because the heap must write zeros to memory that it gives out a second time.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;

use crate::fault::{Checked, Fault, FaultKind};

const PAGE_BYTES: usize = 4096;
const BITS_PER_WORD: usize = u64::BITS as usize;

#[derive(Clone, Copy, Default)]
struct Page {
    all_written: bool,
    may_be_nonzero: bool,
}

pub struct Allocation {
    bytes: MmapMut,
    pages: Vec<Page>,
    /// A bit for each byte of the pages that are not `all_written`.
    written: MmapMut,
}

/// Cuts a range at the multiples of `step`.
fn pieces(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    (range.start / step..range.end.div_ceil(step))
        .map(move |index| range.start.max(index * step)..range.end.min((index + 1) * step))
        .filter(|piece| !piece.is_empty())
}

/// The word of `written` that holds a short range, and the range's bits in it.
#[inline(always)]
fn word_and_bits(range: &Range<usize>) -> (usize, u64) {
    (range.start / BITS_PER_WORD, !0 >> (BITS_PER_WORD - range.len()) << (range.start % BITS_PER_WORD))
}

impl Allocation {
    /// None if the host has no address space for it.
    pub fn new(num_bytes: usize) -> Option<Self> {
        Some(Self {
            bytes: MmapMut::map_anon(num_bytes).ok()?,
            pages: vec![Page::default(); num_bytes.div_ceil(PAGE_BYTES)],
            written: MmapMut::map_anon(num_bytes.div_ceil(BITS_PER_WORD) * size_of::<u64>()).ok()?,
        })
    }

    /// A thread's read. Being aligned, it lies within one page and one word of `written`.
    #[inline(always)]
    pub fn load(&self, offset: i64, num_bytes: usize) -> Checked<&[u8]> {
        let range = self.range(offset, num_bytes)?;
        if !self.pages[range.start / PAGE_BYTES].all_written {
            self.check_written(&range)?;
        }
        Ok(&self.bytes[range])
    }

    /// A thread's write, aligned like its reads.
    #[inline(always)]
    pub fn store(&mut self, offset: i64, bytes: &[u8]) -> Checked {
        let range = self.range(offset, bytes.len())?;
        let (word, bits) = word_and_bits(&range);
        cast_slice_mut::<_, u64>(&mut self.written)[word] |= bits;
        self.pages[range.start / PAGE_BYTES].may_be_nonzero = true;
        self.bytes[range].copy_from_slice(bytes);
        Ok(())
    }

    pub fn read(&self, offset: i64, num_bytes: usize) -> Checked<&[u8]> {
        let range = self.range(offset, num_bytes)?;
        for piece in pieces(range.clone(), PAGE_BYTES) {
            if !self.pages[piece.start / PAGE_BYTES].all_written {
                for within_word in pieces(piece, BITS_PER_WORD) {
                    self.check_written(&within_word)?;
                }
            }
        }
        Ok(&self.bytes[range])
    }

    pub fn write(&mut self, offset: i64, bytes: &[u8]) -> Checked {
        let range = self.range(offset, bytes.len())?;
        for piece in pieces(range.clone(), PAGE_BYTES) {
            self.mark_written(piece).may_be_nonzero = true;
        }
        self.bytes[range].copy_from_slice(bytes);
        Ok(())
    }

    pub fn fill(&mut self, offset: i64, num_bytes: usize, byte: u8) -> Checked {
        for piece in pieces(self.range(offset, num_bytes)?, PAGE_BYTES) {
            let page = self.mark_written(piece.clone());
            page.may_be_nonzero |= byte != 0;
            if page.may_be_nonzero {
                self.bytes[piece].fill(byte);
            }
        }
        Ok(())
    }

    fn mark_written(&mut self, piece_of_page: Range<usize>) -> &mut Page {
        let page = &mut self.pages[piece_of_page.start / PAGE_BYTES];
        page.all_written |= piece_of_page.len() == PAGE_BYTES;
        if !page.all_written {
            for (word, bits) in pieces(piece_of_page, BITS_PER_WORD).map(|within_word| word_and_bits(&within_word)) {
                cast_slice_mut::<_, u64>(&mut self.written)[word] |= bits;
            }
        }
        page
    }

    #[inline(always)]
    fn check_written(&self, within_word: &Range<usize>) -> Checked {
        let (word, bits) = word_and_bits(within_word);
        match bits & !cast_slice::<_, u64>(&self.written)[word] {
            0 => Ok(()),
            missing => Err(self.never_written(word * BITS_PER_WORD + missing.trailing_zeros() as usize)),
        }
    }

    #[inline(always)]
    fn range(&self, offset: i64, num_bytes: usize) -> Checked<Range<usize>> {
        let start = offset as usize;
        match start.checked_add(num_bytes) {
            Some(end) if end <= self.bytes.len() => Ok(start..end),
            _ => Err(self.outside(offset, num_bytes)),
        }
    }

    #[cold]
    fn never_written(&self, offset: usize) -> Box<Fault> {
        let size = self.bytes.len();
        FaultKind::Uninitialised.because(format!("a read of byte {offset} of a global allocation of {size} bytes"))
    }

    #[cold]
    fn outside(&self, offset: i64, num_bytes: usize) -> Box<Fault> {
        let size = self.bytes.len();
        FaultKind::OutOfBounds
            .because(format!("{num_bytes} bytes at offset {offset} of a global allocation of {size} bytes"))
    }
}
