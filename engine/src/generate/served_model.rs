//! What requests need to know of the model.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::SamplingSpec;
use crate::text::ChatTemplate;

pub struct ServedModel {
    /// Requests may use any. Replies and metrics carry the first.
    pub names: Vec<String>,
    /// The hub id, folder or bucket's URL.
    pub root: String,
    pub vocab_size: usize,
    /// The model is not meant to write these, such as the tokens that stand for an image.
    pub suppressed_tokens: Vec<u32>,
    pub end_tokens: Arc<[u32]>,
    /// Or the reason why the model cannot chat.
    pub chat_template: Result<ChatTemplate, String>,
    pub template_variables: Map<String, Value>,
    pub sampling_defaults: SamplingSpec,
    pub default_max_tokens: Option<usize>,
    /// Longer replies are cut to this.
    pub max_tokens_limit: Option<usize>,
}
