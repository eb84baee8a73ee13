//! What requests need to know of a model that generates.

use std::sync::Arc;

use inflight_flags::ApiArgs;
use inflight_protocol::Fingerprint;
use serde_json::{Map, Value};

use super::SamplingSpec;
use super::conventions::ChatConventions;
use super::journal::JOURNAL_FORMAT;
use crate::fingerprint;
use crate::frontend::ModelInfo;
use crate::text::ChatTemplate;

pub struct ServedModel {
    pub info: ModelInfo,
    /// Of the weights and the tokenizer.
    pub checkpoint: Fingerprint,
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

impl ServedModel {
    /// Of all that decides whether a request is taken, and what its reply is. Capacity and the device are not in it, so
    /// replies go on across an update of those.
    pub(super) fn fingerprint(&self, conventions: &ChatConventions, context: usize, options: &ApiArgs) -> Fingerprint {
        let template = self.chat_template.as_ref().ok();
        let templates = [false, true].map(|has_tools| template.map(|template| &template.select(has_tools).source));
        let formats = format!("{:?} {:?}", conventions.tool_format, conventions.reasoning_format);
        let prompting = (templates, &self.template_variables, formats);
        let sampling = (format!("{:?}", self.sampling_defaults), &self.suppressed_tokens, &*self.end_tokens);
        let lengths = (context, self.default_max_tokens, self.max_tokens_limit);
        let admission = (
            &self.info.names,
            options.max_logprobs,
            format!("{:?}", options.scheduling_policy),
            &options.hand_over_key,
        );
        let reply_fields = [
            options.enable_per_request_metrics,
            options.enable_prompt_tokens_details,
            options.enable_force_include_usage,
        ];
        // Another release may render or parse differently, and so refuse a reply that has already left its engine.
        let release = (env!("CARGO_PKG_VERSION"), JOURNAL_FORMAT);
        fingerprint::of_value((release, self.checkpoint, prompting, sampling, lengths, admission, reply_fields))
    }
}
