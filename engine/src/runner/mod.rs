//! The one thread that owns the model, and the handle through which the rest of the server reaches it.
//!
//! [`Engine::submit`] takes a validated [`Request`] and returns a [`Generation`], which yields its [`Event`]s.
//! Dropping the generation cancels the request. Events are buffered, so a slow reader never holds up a step.
//!
//! A call that another engine began is rebuilt by `replay`, and `hand_over` stops one so that another can go on.
//!
//! A model that embeds or ranks has the runner in [`pooling`] instead.

mod drafts;
mod engine;
mod hand_over;
mod lora;
mod poll_watch;
pub mod pooling;
mod replay;
mod reply_state;
mod reply_text;
mod request;
mod sequence;
mod status;
mod step;
mod step_budget;
mod thread;

pub use engine::{Engine, EngineParts, Generation, Limits, ResumeInput, SubmitError};
pub use hand_over::HandOverSignal;
pub use lora::{Lora, LoraSlotsHandle};
pub use replay::{Past, PastToken};
pub(crate) use reply_state::{NextChoice, ReplyState};
pub use reply_text::StopStrings;
pub use request::{Ending, Event, Failure, Output, Request, StopCause, StopConditions};
pub use status::EngineStatus;
