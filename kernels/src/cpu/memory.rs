//! Memory straight from the system: zeroed, aligned, and not resident until it is touched.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};

use crate::{Error, Result};

pub const CACHE_LINE: usize = 64;
const SLAB_BYTES: usize = 256 << 20;

/// A slice in an anonymous memory mapping. Several may share a mapping, but they never overlap.
pub struct MappedSlice<T> {
    mapping: Arc<MmapRaw>,
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> MappedSlice<T> {
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self { mapping: map(len * size_of::<T>())?, offset: 0, len, element: PhantomData })
    }

    fn start(&self) -> *mut T {
        self.mapping.as_mut_ptr().wrapping_add(self.offset).cast()
    }
}

impl<T: Pod> Deref for MappedSlice<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the range lies in the mapping, is aligned and belongs to this slice alone; any bytes are a `T`.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T: Pod> DerefMut for MappedSlice<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

fn map(bytes: usize) -> Result<Arc<MmapRaw>> {
    let mapping = MmapMut::map_anon(bytes).map_err(|error| Error::OutOfMemory { bytes, cause: error.to_string() })?;
    Ok(Arc::new(mapping.into()))
}

/// Lays weights end to end on huge pages. Decoding streams all of them for every token, and would otherwise miss
/// the TLB every 4 KB.
#[derive(Default)]
pub struct Arena {
    slab: Option<Arc<MmapRaw>>,
    used: usize,
}

impl Arena {
    pub fn take<T: Pod>(&mut self, len: usize) -> Result<MappedSlice<T>> {
        let bytes = (len * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let mapping = match &self.slab {
            Some(slab) if self.used + bytes <= slab.len() => Arc::clone(slab),
            _ => {
                let slab = map(bytes.max(SLAB_BYTES))?;
                // Only a hint: a system without huge pages is merely slower.
                #[cfg(target_os = "linux")]
                let _ = slab.advise(memmap2::Advice::HugePage);
                self.used = 0;
                Arc::clone(self.slab.insert(slab))
            }
        };
        let offset = self.used;
        self.used += bytes;
        Ok(MappedSlice { mapping, offset, len, element: PhantomData })
    }
}

/// A mutable slice that tasks share, each writing its own parts.
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the elements are reached only through `part`, whose callers keep their parts apart.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// To prefetch.
    #[inline(always)]
    pub fn address_of(&self, index: usize) -> *const u8 {
        self.start.wrapping_add(index).cast()
    }

    /// # Safety
    /// No other part that overlaps `range` may be in use.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller guarantees exclusive use")]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the bounds were just checked, and the caller promises the rest.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
