//! What requests need to know of a model that generates.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::SamplingSpec;
use crate::frontend::ModelInfo;
use crate::text::ChatTemplate;

pub struct ServedModel {
    pub info: ModelInfo,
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
