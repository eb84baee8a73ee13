//! Streams, which either run their work at once or record it.

use std::fmt::Display;
use std::thread::{self, ThreadId};

use super::context::Device;
use super::handles::{Handle, Handles};
use super::status::{Out, Outcome, Status, give};
use super::work::Work;

pub struct Capture {
    /// The thread that must end it. A relaxed capture has none.
    owner: Option<ThreadId>,
    /// None once a forbidden call has spoilt it.
    recorded: Option<Vec<Work>>,
}

static STREAMS: Handles<Option<Capture>> = Handles::new("stream");
const RELAXED_CAPTURE: u32 = 2;

/// The null, legacy and per-thread streams always exist.
fn is_default(stream: Handle) -> bool {
    stream <= 2
}

fn with_capture<R>(stream: Handle, action: impl FnOnce(&mut Option<Capture>) -> Outcome<R>) -> Outcome<R> {
    if is_default(stream) { action(&mut None) } else { STREAMS.with(stream, action) }
}

fn spoilt() -> Status {
    Status::CaptureInvalidated.because("an earlier error spoilt the capture")
}

impl Capture {
    fn refuse(&mut self, call: &str) -> Status {
        self.recorded = None;
        Status::CaptureUnsupported.because(format!("{call} is not permitted while a stream is capturing"))
    }
}

pub fn is_capturing(stream: Handle) -> Outcome<bool> {
    with_capture(stream, |capture| Ok(capture.is_some()))
}

pub fn forbid_capture(stream: Handle, call: &str) -> Outcome {
    with_capture(stream, |capture| capture.as_mut().map_or(Ok(()), |capture| Err(capture.refuse(call))))
}

/// `traced` is the call and its subject.
pub fn submit(stream: Handle, work: Work, traced: Option<(&str, &dyn Display)>) -> Outcome {
    let device = Device::current()?;
    let due = with_capture(stream, |capture| {
        let Some(capture) = capture else { return Ok(Some(work)) };
        capture.recorded.as_mut().ok_or_else(spoilt)?.push(work);
        Ok(None)
    })?;
    let Some(work) = due else { return Ok(()) };
    if let Some((call, subject)) = traced {
        device.settings.trace(call, subject);
    }
    work.run(device)
}

pub fn end_capture(stream: Handle) -> Outcome<Vec<Work>> {
    with_capture(stream, |capture| {
        let capture = capture.take().ok_or_else(|| Status::IllegalState.because("the stream is not capturing"))?;
        if capture.owner.is_some_and(|owner| owner != thread::current().id()) {
            return Err(Status::CaptureWrongThread.because("another thread began the capture"));
        }
        capture.recorded.ok_or_else(spoilt)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(out: Out<Handle>, _flags: u32) -> Status {
    Status::of(|| Device::current().and_then(|_| give(out, STREAMS.insert(None))))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    Status::of(|| STREAMS.remove(stream).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    Status::of(|| {
        Device::current()?.settings.trace("cuStreamSynchronize", 0);
        forbid_capture(stream, "cuStreamSynchronize")
    })
}

/// It waits for every stream, so it spoils the captures of other threads too.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    Status::of(|| {
        Device::current()?.settings.trace("cuCtxSynchronize", 0);
        let refusals: Vec<_> = STREAMS.all().values_mut().flatten().map(|c| c.refuse("cuCtxSynchronize")).collect();
        refusals.first().map_or(Ok(()), |&refusal| Err(refusal))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Status {
    Status::of(|| {
        Device::current()?.settings.trace("cuStreamBeginCapture_v2", 0);
        if is_default(stream) {
            return Err(Status::CaptureUnsupported.because("the default stream cannot capture"));
        }
        STREAMS.with(stream, |capture| {
            if capture.is_some() {
                return Err(Status::IllegalState.because("the stream is already capturing"));
            }
            let owner = (mode != RELAXED_CAPTURE).then(|| thread::current().id());
            *capture = Some(Capture { owner, recorded: Some(Vec::new()) });
            Ok(())
        })
    })
}
