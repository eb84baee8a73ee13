//! The chart's operator, with the chart's rights, on a real Kubernetes. `make test` and `e2e/test.sh` run these.

mod adapters;
mod chart;
mod custom_metrics;
mod devices;
mod draining;
mod embeddings;
mod engine_image;
mod fields;
mod fixture;
mod gateway;
mod helm;
mod keys;
mod latency_goals;
mod leadership;
mod monitoring;
mod plugin;
mod pools;
mod reconciling;
mod resuming;
mod scaling;
mod serving;
mod shared_gateway;
mod trouble;
mod updates;
mod validation;
