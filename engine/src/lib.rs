//! An OpenAI-compatible LLM server that reports its live load.
//!
//! `http` counts a request in [`load`]. A dialect in [`api`] reads it, and [`generate`] turns it into tokens with [`text`]
//! and hands it to [`runner`]. That one thread asks `scheduler` for a batch, runs it on a [`model`], times each token in
//! [`stats`] and sends it back. For embeddings and scores, [`pooling`] stands in the place of `generate`. What the two
//! share is in [`frontend`].
//!
//! A `constraint` limits which tokens may come, and `parsers` find the reasoning and the tool calls in the text.
//! [`lora`] keeps the LoRA adapters that a request may name. `/load` and `/metrics` read shared counts and never wait for the thread.
//! In an EnginePool, [`engine_pool`] stands before all this, and replaces it whole when the operator assigns another model.

pub mod api;
pub mod clock;
mod constraint;
pub mod engine_pool;
mod fingerprint;
pub mod frontend;
pub mod generate;
pub mod http;
pub mod kv;
pub mod load;
pub mod lora;
pub mod model;
mod parsers;
pub mod pooling;
pub mod runner;
mod sampler;
mod scheduler;
pub mod speculation;
mod startup;
pub mod stats;
pub mod telemetry;
pub mod text;

pub use startup::run;
