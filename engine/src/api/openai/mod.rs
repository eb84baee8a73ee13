//! OpenAI's API, with vLLM's additions.
//!
//! `chat`, `completions` and `responses` are the dialects that generate. The first two share `reply` and `logprobs` to
//! write what they made.

pub(super) mod chat;
pub(super) mod completions;
pub(super) mod embeddings;
mod logprobs;
pub(super) mod models;
mod reply;
pub(super) mod responses;
mod tiktoken;
mod written;

pub use chat::Chat;
pub use completions::Completions;
pub use embeddings::Embeddings;
pub use responses::Responses;
