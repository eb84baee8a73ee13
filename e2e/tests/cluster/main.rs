//! The chart's operator, with the chart's rights, on a real Kubernetes. `make test` and `e2e/test.sh` run these.

mod engine_image;
mod fixture;
mod reconciling;
mod scaling;
mod serving;
mod validation;
