//! Finding a usable GPU, and its memory.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, CudaStream, DevicePtr, DriverError};

use super::launch_log::LaunchLog;
use crate::{Error, Result};

/// CUDA 12.2, which made the PTX.
const MIN_DRIVER_VERSION: i32 = 12_020;
const MIN_COMPUTE_CAPABILITY: (i32, i32) = (8, 0);

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Device(format!("{:?}: {}", error.0, error.error_string().unwrap_or_default().to_string_lossy()))
    }
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub name: String,
    pub compute_capability: (i32, i32),
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub max_shared_bytes: usize,
    pub clock_hertz: f64,
    /// From the memory's clock and bus width.
    pub peak_bytes_per_second: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub total: usize,
    pub free: usize,
    /// What was free when this process took the GPU.
    pub free_at_start: usize,
}

pub struct Device {
    pub stream: Arc<CudaStream>,
    /// Never has work, so an event recorded on it is reached at once.
    idle_stream: Arc<CudaStream>,
    now: CudaEvent,
    pub gpu: Gpu,
    pub launch_log: LaunchLog,
    free_at_start: usize,
}

impl Device {
    pub fn open() -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose initialisers ask nothing of us.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::NoGpu("no NVIDIA driver was found (libcuda.so.1)".into()));
        }
        let context = CudaContext::new(0).map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_NO_DEVICE => Error::NoGpu("the NVIDIA driver sees no GPU".into()),
            _ => error.into(),
        })?;
        let mut version = 0;
        // SAFETY: the call writes one integer.
        unsafe { sys::cuDriverGetVersion(&raw mut version) }.result()?;
        if version < MIN_DRIVER_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(Error::Unsupported(format!(
                "the NVIDIA driver supports CUDA {major}.{minor}; 12.2 (driver 535) or later is needed"
            )));
        }
        let gpu = describe(&context)?;
        if gpu.compute_capability < MIN_COMPUTE_CAPABILITY {
            let (name, (major, minor)) = (&gpu.name, gpu.compute_capability);
            return Err(Error::Unsupported(format!(
                "{name} has compute capability {major}.{minor}; 8.0 (Ampere) or later is needed"
            )));
        }
        // SAFETY: only `stream` touches device memory, so cudarc's own events for each allocation are not needed. They
        // would also break the recording of graphs.
        unsafe { context.disable_event_tracking() };
        Ok(Self {
            stream: context.new_stream()?,
            idle_stream: context.new_stream()?,
            now: context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?,
            gpu,
            launch_log: LaunchLog::default(),
            free_at_start: context.mem_get_info()?.0,
        })
    }

    /// An event that notes when its stream reaches it.
    pub fn new_timestamp(&self) -> Result<CudaEvent> {
        Ok(self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?)
    }

    /// How long ago a timestamp was reached, by the GPU's own clock.
    pub fn time_since(&self, timestamp: &CudaEvent) -> Result<Duration> {
        self.now.record(&self.idle_stream)?;
        time_between(timestamp, &self.now)
    }

    pub fn memory(&self) -> Result<Memory> {
        self.stream.synchronize()?;
        let (free, total) = self.stream.context().mem_get_info()?;
        Ok(Memory { total, free, free_at_start: self.free_at_start })
    }

    /// Left uninitialised, so that checking tools can tell a read of something never written.
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        // SAFETY: any bits are a valid `u8`.
        let memory = unsafe { self.stream.alloc::<u8>(bytes.max(1)) }.map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes, cause: "the GPU is full".into() },
            _ => error.into(),
        })?;
        let address = memory.device_ptr(&self.stream).0;
        Ok(Allocation { memory, address })
    }

    /// Makes room for `bytes`, losing the contents if it has to grow.
    pub fn reserve(&self, allocation: &mut Allocation, bytes: usize) -> Result<()> {
        if bytes > allocation.memory.len() {
            *allocation = self.allocate(bytes.next_power_of_two())?;
        }
        Ok(())
    }

    /// Queues a copy from pageable memory, which may wait for the stream. Steps and weights use `pinned` instead.
    pub fn copy_in<T: Pod>(&self, values: &[T], to: &mut Allocation, offset_bytes: usize) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        Ok(self.stream.memcpy_htod(bytes, &mut to.memory.slice_mut(offset_bytes..))?)
    }

    /// The same, into new memory.
    pub fn copy_to_new<T: Pod>(&self, values: &[T]) -> Result<Allocation> {
        let mut memory = self.allocate(size_of_val(values))?;
        self.copy_in(values, &mut memory, 0)?;
        Ok(memory)
    }

    /// Waits for all queued work, and returns the values at these indices.
    pub fn copy_out<T: Pod>(&self, from: &Allocation, indices: Range<usize>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); indices.len()];
        if !values.is_empty() {
            let source = from.memory.slice(indices.start * size_of::<T>()..indices.end * size_of::<T>());
            self.stream.memcpy_dtoh(&source, bytemuck::cast_slice_mut::<T, u8>(&mut values))?;
        }
        self.stream.synchronize()?;
        Ok(values)
    }
}

/// Waits for both timestamps.
pub fn time_between(earlier: &CudaEvent, later: &CudaEvent) -> Result<Duration> {
    Ok(Duration::from_secs_f32(earlier.elapsed_ms(later)?.max(0.0) / 1e3))
}

fn describe(context: &CudaContext) -> Result<Gpu> {
    let read = |attribute| context.attribute(attribute).map(f64::from);
    let memory_hertz = read(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? * 1e3;
    Ok(Gpu {
        name: context.name()?,
        compute_capability: context.compute_capability()?,
        multiprocessors: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        max_shared_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        clock_hertz: read(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? * 1e3,
        peak_bytes_per_second: 2.0 * memory_hertz * read(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8.0,
    })
}

pub struct Allocation {
    memory: CudaSlice<u8>,
    pub address: Address,
}

impl Allocation {
    /// The address of these bytes, which must lie within it.
    pub fn address_of(&self, bytes: Range<usize>) -> Address {
        assert!(bytes.end <= self.memory.len());
        self.address + bytes.start as Address
    }
}

/// A pointer into the GPU's memory.
pub type Address = u64;
pub const NULL: Address = 0;
