//! The parameters for a conversation's template.

use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::generate::{Conversation, ConversationEnd, Tools};

const REASONING_EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Template")]
pub struct TemplateParams {
    /// True by default, unless the final message is continued.
    #[serde(default, deserialize_with = "lenient::option")]
    pub add_generation_prompt: Option<bool>,
    /// The reply goes on from the last character of the final message.
    #[serde(default, deserialize_with = "lenient::option")]
    pub continue_final_message: Option<bool>,
    /// Further variables for the chat template.
    chat_template_kwargs: Option<Map<String, Value>>,
}

impl TemplateParams {
    /// `variables` are from the dialect's own parameters, and lie beneath `chat_template_kwargs`.
    pub fn conversation(
        self,
        messages: Vec<Value>,
        tools: Tools,
        mut variables: Map<String, Value>,
    ) -> Result<Conversation, ApiError> {
        if messages.is_empty() {
            return Err(ApiError::invalid("messages", "messages is empty"));
        }
        let end = match (self.continue_final_message == Some(true), self.add_generation_prompt) {
            (true, Some(true)) => {
                let message = "continue_final_message and add_generation_prompt cannot both be true";
                return Err(ApiError::invalid("continue_final_message", message));
            }
            (true, _) => ConversationEnd::WithinFinalMessage,
            (false, Some(false)) => ConversationEnd::AfterFinalMessage,
            (false, _) => ConversationEnd::GenerationPrompt,
        };
        variables.extend(self.chat_template_kwargs.unwrap_or_default());
        Ok(Conversation { messages, tools, end, template_variables: variables })
    }
}

/// The template's variables for the reasoning effort in `param`.
pub fn effort_variables(param: &str, effort: Option<&str>) -> Result<Map<String, Value>, ApiError> {
    let mut variables = Map::new();
    if let Some(effort) = effort.map(str::to_lowercase) {
        if !REASONING_EFFORTS.contains(&effort.as_str()) {
            return Err(ApiError::invalid(param, format!("{param} must be one of {}", REASONING_EFFORTS.join(", "))));
        }
        // Most templates know only whether to think.
        variables.insert("enable_thinking".into(), (effort != "none").into());
        variables.insert("reasoning_effort".into(), effort.into());
    }
    Ok(variables)
}
