//! The generated pages of `docs/reference`.
//!
//! A crate with fields, flags or metrics has a test named `the_reference_is_current`, which passes them to a function
//! here. That makes a page, and fails if the checked-in one differs. `make docs` rewrites them instead.

mod fields;
mod flags;
mod metrics;
mod page;

pub use self::{fields::check_fields, flags::check_flags, metrics::check_metrics};
