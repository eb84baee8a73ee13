//! Getting models from the hub.

mod cache;
mod downloads;
pub mod mock;
