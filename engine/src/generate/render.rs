//! From a conversation to the text of its prompt.

use inflight_serving::ApiError;
use jiff::Timestamp;
use serde_json::Value;

use super::{Conversation, ConversationEnd, Generator, history};
use crate::parsers::Thinking;
use crate::text::NOW_VARIABLE;

/// Put after the content that is to be continued, to find its end in whatever the template makes of it. Its last
/// character shows whether the template trims.
const CONTENT_END: &str = "INFLIGHT_END_OF_FINAL_MESSAGE ";

pub struct Rendered {
    pub text: String,
    /// Where the text leaves a reasoning model.
    pub thinking: Thinking,
}

impl Generator {
    /// Some templates write the date, which is that of `now`.
    pub(crate) fn render(&self, mut conversation: Conversation, now: Timestamp) -> Result<Rendered, ApiError> {
        conversation.template_variables.insert(NOW_VARIABLE.into(), now.to_string().into());
        let mut continued = String::new();
        let is_continued = conversation.end == ConversationEnd::WithinFinalMessage;
        if is_continued && let Some(message) = conversation.messages.last_mut() {
            continued = message["content"].as_str().unwrap_or_default().to_owned();
            message["content"] = format!("{continued}{CONTENT_END}").into();
        }
        let mut text = self.apply_template(conversation)?;
        if is_continued {
            cut_at_content_end(&mut text)?;
        }
        let thinking = match self.conventions.reasoning_format {
            None => Thinking::Off,
            Some(format) if is_continued => Thinking::within(&continued, format),
            Some(format) => Thinking::after(&text, format),
        };
        Ok(Rendered { text, thinking })
    }

    fn apply_template(&self, conversation: Conversation) -> Result<String, ApiError> {
        let Conversation { messages, mut tools, end, template_variables } = conversation;
        self.conventions.complete_tools(&mut tools.described);
        let callable = if tools.may_be_called() { &tools.described[..] } else { &[] };
        let has_tools = !tools.described.is_empty();
        let mut variables = self.model.template_variables.clone();
        variables.extend(template_variables);
        variables.insert("messages".into(), self.conventions.adapt(messages, has_tools, callable).into());
        variables.insert("add_generation_prompt".into(), (end == ConversationEnd::GenerationPrompt).into());
        // transformers passes these as None, and templates test them with `is not none`.
        let tools = if has_tools { tools.described.into() } else { Value::Null };
        variables.insert("tools".into(), tools);
        variables.insert("documents".into(), Value::Null);

        let template =
            self.model.chat_template.as_ref().map_err(|cause| ApiError::invalid("messages", cause.clone()))?;
        let template = template.select(has_tools);
        let refusal = match template.render(&variables) {
            Ok(text) => return Ok(text),
            Err(error) => ApiError::invalid("messages", error.to_string()),
        };
        // Agents send several system messages, and several of the user's in a row, which many templates refuse.
        let messages = variables["messages"].as_array().map_or(&[][..], Vec::as_slice);
        let alternating = history::with_alternating_roles(messages);
        if alternating == messages {
            return Err(refusal);
        }
        variables.insert("messages".into(), alternating.into());
        template.render(&variables).map_err(|_| refusal)
    }
}

/// As in transformers, a template that trims a message's end also trims that of one which is continued.
fn cut_at_content_end(text: &mut String) -> Result<(), ApiError> {
    let Some(end) = text.rfind(CONTENT_END.trim_end()) else {
        return Err(ApiError::invalid("messages", "the chat template leaves out the message that is to be continued"));
    };
    let kept = if text[end..].starts_with(CONTENT_END) { &text[..end] } else { text[..end].trim_end() };
    text.truncate(kept.len());
    Ok(())
}
