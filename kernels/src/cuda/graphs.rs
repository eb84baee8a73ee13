//! Recorded decode steps. Replaying one costs a single call, where queueing its hundreds of short kernels one by
//! one would take about as long as running them.

use std::collections::HashMap;

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use super::device::Device;
use super::step::Shape;
use crate::{Error, Result};

#[derive(Default)]
pub struct Graphs(HashMap<Shape, CudaGraph>);

// SAFETY: the driver lets any thread use a graph as long as no two do at once, and `Graphs` is not `Sync`.
unsafe impl Send for Graphs {}

impl Graphs {
    pub fn has(&self, shape: Shape) -> bool {
        self.0.contains_key(&shape)
    }

    pub fn keep(&mut self, shape: Shape, graph: CudaGraph) {
        self.0.retain(|kept, _| kept.address == shape.address);
        self.0.insert(shape, graph);
    }

    pub fn replay(&self, shape: Shape) -> Result<()> {
        Ok(self.0[&shape].launch()?)
    }
}

/// Records what `operations` queues, and runs none of it.
pub fn record(device: &Device, operations: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    device.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let queued = operations();
    let graph = device.stream.end_capture(CUgraphInstantiate_flags(0));
    queued?;
    graph?.ok_or_else(|| Error::Device("no graph after recording a step".into()))
}
