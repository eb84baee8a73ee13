//! OpenAI's API, with vLLM's additions.
//!
//! `chat` and `completions` are the dialects. They share `params`, `structured` and `tools` to read a request, and
//! `reply` and `logprobs` to write one.

pub(super) mod chat;
pub(super) mod completions;
mod logprobs;
pub(super) mod messages;
mod models;
pub(super) mod params;
mod reply;
pub(super) mod structured;
pub(super) mod tools;
pub(super) mod unsupported;
mod written;

pub use chat::Chat;
pub use completions::Completions;
pub use models::models;
