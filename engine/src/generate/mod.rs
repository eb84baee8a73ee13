//! A [`GenerateRequest`] in, [`ReplyEvent`]s out. Nothing here knows an API's wire format.
//!
//! ```text
//! GenerateRequest -> render (template) -> prompt (tokens) -> prepare (checks; a runner request for each choice)
//!                 -> the runner (reasoning, text, calls) -> reply (follows every choice) -> choice -> ReplyEvent
//! ```
//!
//! Behind a gateway a reply also has a `journal`, from which `resuming` goes on with it on another engine.
//!
//! An error names the parameter at fault as vLLM does.

mod choice;
mod conventions;
mod event;
mod generator;
mod history;
mod journal;
mod prepare;
mod prompt;
mod render;
mod reply;
mod request;
mod resuming;
mod sampling;
mod served_model;
#[cfg(test)]
mod tests;
mod token_filter;
mod tools;

pub use event::{ChoiceEnd, EndReason, ReplyEvent, TokenEvents, Usage};
pub use generator::Generator;
pub use reply::{Next, Reply};
pub use request::{Constraint, Conversation, ConversationEnd, GenerateRequest, Input, StopSpec};
pub(crate) use resuming::JournalMode;
pub use sampling::SamplingSpec;
pub use served_model::ServedModel;
pub use token_filter::TokenFilterSpec;
pub use tools::{ToolChoice, Tools};
