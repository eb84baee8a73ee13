//! The events with which cudarc tracks buffers by default. Work is done once submitted, so none is ever waited for.

use super::context::Device;
use super::handles::{Handle, Handles};
use super::status::{Out, Status, give};
use super::stream::{forbid_capture, is_capturing};

struct Event {
    recorded_outside_capture: bool,
}

static EVENTS: Handles<Event> = Handles::new("event");

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(out: Out<Handle>, _flags: u32) -> Status {
    Status::of(|| Device::current().and_then(|_| give(out, EVENTS.insert(Event { recorded_outside_capture: false }))))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    Status::of(|| {
        Device::current()?;
        EVENTS.with(event, |event| is_capturing(stream).map(|capturing| event.recorded_outside_capture = !capturing))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> Status {
    Status::of(|| {
        Device::healthy()?;
        if !EVENTS.with(event, |event| Ok(event.recorded_outside_capture))? {
            return Ok(());
        }
        forbid_capture(stream, "cuStreamWaitEvent").map_err(|status| match status {
            Status::CaptureUnsupported => Status::CaptureIsolation.because("a capture waits for work outside it"),
            other => other,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    Status::of(|| EVENTS.remove(event).map(drop))
}
