//! What the engine tells monitoring.
//!
//! Every metric's name is in `metrics`, `calls` or `speculation`, and every bucket edge in `buckets`. Each finished sequence's
//! `record` can also leave as a log line, or through `otlp` as a span.

mod buckets;
mod calls;
mod family;
mod lora;
mod metrics;
mod otlp;
mod record;
mod speculation;

pub use metrics::{MetricLabels, Metrics};
pub use otlp::span_sink;
pub use record::{CallInfo, RecordSink, SamplingInfo, log_sink, timings};
