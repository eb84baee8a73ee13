//! Speculative decoding: a *draft* guesses a sequence's next tokens, and one step checks them all.
//!
//! ```text
//! rows    last token   draft 0   draft 1
//! picks   a            b         c          b counts if a is draft 0, and c if b is draft 1 too
//! ```
//!
//! Each pick is made just as a step of its own would make it, so a draft changes when a token comes, and never which.

mod lookup;

pub use self::lookup::PromptLookup;

#[derive(Clone, Copy, Debug)]
pub struct Speculation {
    /// For one sequence in one step.
    pub max_draft_tokens: usize,
    /// The bounds on the n-gram that is looked up.
    pub min_match: usize,
    pub max_match: usize,
    /// What a step takes whatever its size, which is reading the weights, over what each row adds.
    pub fixed_cost_in_rows: usize,
}

impl Speculation {
    /// How likely a draft token must be to pay for its row.
    ///
    /// With a fixed cost of 4 rows, one stream pays 5 rows for a token, so a chance of 1 in 5 is enough. Sixteen streams
    /// pay 20 rows for 16 tokens, and need 4 in 5.
    pub fn min_chance(&self, num_sequences: usize) -> f32 {
        num_sequences as f32 / (num_sequences + self.fixed_cost_in_rows) as f32
    }
}
