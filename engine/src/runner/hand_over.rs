//! Stops a call's sequences, so that another engine can go on with them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Shared by the sequences of one call. The runner looks at it before each step.
#[derive(Clone, Default)]
pub struct HandOverSignal(Arc<AtomicBool>);

impl HandOverSignal {
    pub fn set(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}
