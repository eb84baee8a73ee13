//! From a model's name to something that computes tokens.
//!
//! `hub` finds the folder, `config` and `weights` read it, and `decoder` runs it on any backend. The rest of the
//! engine sees only an [`Executor`].

mod config;
mod decoder;
mod folder;
pub mod hub;
mod layer;
mod rope;
mod weights;

pub use config::ModelConfig;
pub use decoder::{Decoder, DecoderLimits};
pub use folder::ModelFolder;
use inflight_kernels::{Batch, Choice, Pick};
pub use weights::Weights;

pub trait Executor: Send {
    /// Computes the batch, and picks a token at each of its scored rows by the choice with the same index.
    ///
    /// An error means that the model can serve no more.
    fn execute(&mut self, batch: &Batch, choices: &[Choice]) -> anyhow::Result<Vec<Pick>>;

    /// The same, with choices that take time to make. A device that works on its own is started first.
    fn execute_while(&mut self, batch: &Batch, choose: &mut dyn FnMut() -> Vec<Choice>) -> anyhow::Result<Vec<Pick>> {
        self.execute(batch, &choose())
    }
}
