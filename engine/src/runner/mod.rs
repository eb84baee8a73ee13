//! The one thread that owns the model, and the handle through which the rest of the server reaches it.
//!
//! [`Engine::submit`] takes a validated [`Request`] and returns a [`Generation`], which yields its [`Event`]s.
//! Dropping the generation cancels the request. Events are buffered, so a slow reader never holds up a step.
//!
//! A model that embeds or ranks has the runner in [`pooling`] instead.

mod engine;
mod lora;
pub mod pooling;
mod reply_state;
mod reply_text;
mod request;
mod sequence;
mod status;
mod step;
mod step_budget;
mod thread;

pub use engine::{Engine, EngineParts, Generation, Limits};
pub use lora::{Lora, LoraSlotsHandle};
pub(crate) use reply_state::{NextChoice, ReplyState};
pub use reply_text::StopStrings;
pub use request::{Ending, Event, Failure, Output, Request, StopCause, StopConditions};
pub use status::EngineStatus;
