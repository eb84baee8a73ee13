//! What every API's request for embeddings or scores becomes.

use crate::frontend::Truncation;

pub struct PoolingRequest {
    /// Names the call in logs and spans.
    pub id: String,
    pub job: Job,
    /// Inputs are cut to the model's length in any case.
    pub truncation: Truncation,
    /// One of the folder's prompts, in place of its default.
    pub prompt_name: Option<String>,
    /// To texts, and never to token ids.
    pub add_special_tokens: bool,
    /// Whether to normalise an embedding, or to pass a score through its activation. `None` leaves it to the model.
    pub use_activation: Option<bool>,
    /// Lower runs first.
    pub priority: i64,
}

/// No list in it is empty.
pub enum Job {
    Embed {
        input: EmbeddingInput,
        dimensions: Option<i64>,
    },
    /// There is one query, or one for each document.
    Score {
        queries: Texts,
        documents: Texts,
    },
}

pub enum EmbeddingInput {
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

pub struct Texts {
    /// The parameter that gave them, for errors.
    pub param: &'static str,
    pub list: Vec<String>,
}
