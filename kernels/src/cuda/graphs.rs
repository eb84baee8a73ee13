//! Recorded decode steps. Replaying one costs a single call, where queueing its hundreds of short kernels one by
//! one would take about as long as running them.

use std::collections::HashMap;

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use super::device::Device;
use super::step::StepLayout;
use crate::{Error, Result};

/// For each [`key`], a graph and the layout that its launches point into.
#[derive(Default)]
pub struct Graphs(HashMap<(usize, bool), (StepLayout, CudaGraph)>);

// SAFETY: the driver lets any thread use a graph as long as no two do at once, and `Graphs` is not `Sync`.
unsafe impl Send for Graphs {}

/// The number of rows, and whether any has an adapter.
fn key(layout: &StepLayout) -> (usize, bool) {
    (layout.rows.len, layout.adapter_tiles.len > 0)
}

impl Graphs {
    pub fn has(&self, layout: &StepLayout) -> bool {
        self.0.get(&key(layout)).is_some_and(|(recorded, _)| recorded == layout)
    }

    pub fn keep(&mut self, layout: &StepLayout, graph: CudaGraph) {
        self.0.insert(key(layout), (layout.clone(), graph));
    }

    pub fn replay(&self, layout: &StepLayout) -> Result<()> {
        Ok(self.0[&key(layout)].1.launch()?)
    }
}

/// Records what `operations` queues, and runs none of it.
pub fn record(device: &Device, operations: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    device.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let queued = operations();
    let graph = device.stream.end_capture(CUgraphInstantiate_flags(0));
    queued?;
    let graph = graph?.ok_or_else(|| Error::Device("no graph after recording a step".into()))?;
    // Otherwise its first replay would do this.
    graph.upload()?;
    Ok(graph)
}
