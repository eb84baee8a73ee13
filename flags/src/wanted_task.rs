//! What the flags ask a model to be served for.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WantedTask {
    Auto,
    Generate,
    /// Whichever of the next two suits the checkpoint.
    Pool,
    Embed,
    Score,
}
