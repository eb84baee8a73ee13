//! A sequence's timeline: [`RequestStateStats`] while it lives, consumed into [`FinishedRequestStats`] when it ends.
//!
//! Time is always an argument. The intervals are vLLM's, so a preemption shows as one long gap and never as queue time.

mod finished;
mod state;

pub use finished::{FinishReason, FinishedRequestStats};
pub use state::{RequestStateStats, TokenLatency, TokenStamp};
