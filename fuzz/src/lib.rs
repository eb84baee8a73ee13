//! What must hold of the project's own parsers, whatever their input. `run.sh` looks for an input of which it does not.
//!
//! Most parsers are compiled from their files and not through their crates. So they stay private there, and the fuzzer
//! need not instrument a whole engine and operator to reach them.

#[path = "../../gateway/src/events.rs"]
pub mod events;
#[path = "../../engine/src/parsers/mod.rs"]
pub mod parsers;
#[path = "../../operator/src/quantity.rs"]
pub mod quantity;
#[path = "../../simulator/src/trace/mod.rs"]
pub mod trace;

pub mod properties;
