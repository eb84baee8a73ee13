//! The HTTP API.
//!
//! An inference request passes `auth`, then `admission`, which counts it. `chat` or `completions` reads its prompts,
//! `params`, `sampling`, `structured` and `tools` check the rest, `generate` submits it, and `call` answers in the
//! shapes of `reply`.
//! `probes` answers everything that must not wait for the model.

mod admission;
mod auth;
mod call;
mod chat;
mod checks;
mod completions;
mod conversation;
mod dialect;
mod generate;
mod headers;
mod json;
mod openapi;
mod params;
mod probes;
mod reply;
mod routes;
mod sampling;
mod server;
mod state;
mod structured;
mod tokenize;
mod tools;
mod unsupported;

pub use sampling::Sampling;
pub use server::Server;
pub use state::{Api, ServedModel};
