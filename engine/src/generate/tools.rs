//! The functions that a conversation offers: what they hold the reply to, and how its calls are to be read.

use inflight_serving::ApiError;
use serde_json::Value;

use crate::constraint::{Grammar, Refusal, Tool};
use crate::parsers::functions::Function;
use crate::parsers::{AutoCalls, CallParser, Delivery, NamedCall, ToolFormat};

#[derive(Default)]
pub struct Tools {
    /// For the chat template, in the form that transformers gives it.
    pub described: Vec<Value>,
    pub functions: Vec<Tool>,
    pub choice: ToolChoice,
    /// Whether a reply may have several calls.
    pub parallel: bool,
    /// Whether a call that the model chooses is passed on as it comes, and so before it is known to be sound.
    pub are_streamed: bool,
}

/// All but `None` need a function.
#[derive(Default)]
pub enum ToolChoice {
    #[default]
    None,
    Auto,
    Required,
    /// The function with this index.
    Named(usize),
}

impl Tools {
    pub fn may_be_called(&self) -> bool {
        !matches!(self.choice, ToolChoice::None)
    }

    pub(super) fn must_be_called(&self) -> bool {
        matches!(self.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    /// `answer` is what a reply without calls is held to, and may be empty. `format` is the model's, if it is known.
    pub(super) fn grammar_and_calls(
        &self,
        mut answer: Grammar,
        format: Option<ToolFormat>,
    ) -> Result<(Grammar, CallParser), ApiError> {
        match self.choice {
            ToolChoice::None => Ok((answer, CallParser::None)),
            ToolChoice::Auto => {
                let message = "this model writes its calls in a format that is not known here: use tool_choice \
                    required or a named function, or start with --tool-call-parser";
                let format = format.ok_or_else(|| ApiError::invalid("tool_choice", message))?;
                let are_all_constrained = !answer.is_empty();
                if are_all_constrained {
                    answer.allow_calls(&self.functions, format, self.parallel).map_err(refused)?;
                } else if self.functions.iter().any(|function| function.is_strict) {
                    answer.allow_text_and_strict_calls(&self.functions, format).map_err(refused)?;
                }
                let delivery = if self.are_streamed { Delivery::Streamed } else { Delivery::Whole };
                Ok((answer, self.parser(format, delivery, are_all_constrained)))
            }
            ToolChoice::Required => {
                let format = format.unwrap_or(ToolFormat::Hermes);
                let mut calls = Grammar::default();
                calls.allow_calls(&self.functions, format, self.parallel).map_err(refused)?;
                Ok((calls, self.parser(format, Delivery::Forced, true)))
            }
            ToolChoice::Named(index) => {
                let function = &self.functions[index];
                let mut call = Grammar::default();
                // A model that writes its calls in JSON also writes their arguments well alone.
                if let Some(format) = format.filter(|format| !format.is_json() && format.can_write_name(&function.name))
                {
                    call.allow_calls(std::slice::from_ref(function), format, false).map_err(refused)?;
                    return Ok((call, self.parser(format, Delivery::Named, true)));
                }
                call.allow(&function.param, function.shape()).map_err(refused)?;
                Ok((call, CallParser::Named(NamedCall::new(function.name.clone()))))
            }
        }
    }

    fn parser(&self, format: ToolFormat, delivery: Delivery, are_all_constrained: bool) -> CallParser {
        let functions = self
            .functions
            .iter()
            .map(|tool| (tool.name.clone(), Function::new(&tool.schema, are_all_constrained || tool.is_strict)));
        CallParser::Auto(Box::new(AutoCalls::new(format, functions.collect(), self.parallel, delivery)))
    }
}

pub(super) fn refused(Refusal { param, problem }: Refusal) -> ApiError {
    ApiError::invalid(&param, format!("{param} cannot be used: {problem}")).because("a constraint cannot be used")
}
