//! Allocation, copies and fills.

use super::context::Device;
use super::handles::Handle;
use super::status::{Out, Status, give};
use super::stream::{forbid_capture, submit};
use super::work::{HostPointer, Work};

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    Status::of(|| {
        let device = Device::current()?;
        give(free, device.heap.free_bytes())?;
        give(total, device.settings.memory_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(out: Out<u64>, num_bytes: usize, stream: Handle) -> Status {
    Status::of(|| {
        let Device { heap, settings, .. } = Device::current()?;
        forbid_capture(stream, "cuMemAllocAsync")?;
        settings.trace("cuMemAllocAsync", num_bytes);
        let full = || format!("out of memory: {num_bytes} bytes wanted, {} free", heap.free_bytes());
        let address = if num_bytes == 0 { Some(0) } else { heap.allocate(num_bytes) };
        give(out, address.ok_or_else(|| Status::OutOfMemory.because(full()))?)
    })
}

/// The stream names the context, so a buffer may be dropped on a thread that has none.
#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Status {
    Status::of(|| {
        let device = Device::healthy()?;
        forbid_capture(stream, "cuMemFreeAsync")?;
        let freed = if address == 0 { Some(0) } else { device.heap.free(address) };
        let unknown = || Status::InvalidValue.because(format!("no allocation starts at {address:#x}"));
        device.settings.trace("cuMemFreeAsync", freed.ok_or_else(unknown)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, num_bytes: usize, stream: Handle) -> Status {
    Status::of(|| submit(stream, Work::Fill { to, num_bytes, byte }, None))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *mut u8, num_bytes: usize, stream: Handle) -> Status {
    let work = Work::Upload { to, from: HostPointer(from), num_bytes };
    Status::of(|| submit(stream, work, Some(("cuMemcpyHtoDAsync_v2", &num_bytes))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, num_bytes: usize, stream: Handle) -> Status {
    let work = Work::Download { to: HostPointer(to), from, num_bytes };
    Status::of(|| submit(stream, work, Some(("cuMemcpyDtoHAsync_v2", &num_bytes))))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, num_bytes: usize, stream: Handle) -> Status {
    Status::of(|| submit(stream, Work::Copy { to, from, num_bytes }, Some(("cuMemcpyDtoDAsync_v2", &num_bytes))))
}
