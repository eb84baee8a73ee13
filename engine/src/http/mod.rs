//! The HTTP API.
//!
//! An inference request passes `admission`, which counts it. `chat` or `completions` reads its prompts, `params`
//! checks the rest, and `generate` submits it and answers in the shapes of `reply`. `probes` answers everything
//! that must not wait for the model.

mod admission;
mod chat;
mod completions;
mod error;
mod generate;
mod json;
mod params;
mod probes;
mod reply;
mod server;
mod state;
mod timings;

pub use server::serve;
pub use state::{Api, ServedModel};
