//! What the engine tells monitoring. Every metric name is in `metrics`, and every bucket edge in `buckets`.

mod buckets;
mod family;
mod metrics;

pub use metrics::{BucketCounts, Latencies, MetricLabels, Metrics};
