//! `POST /v1/completions`.

use inflight_kernels::Pick;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Api;
use super::checks::{count_within, encode_prompt, in_one_call};
use super::json::{JsonBody, Object, parse_part, write};
use super::params::{Form, MAX_CHOICES, MAX_LOGPROBS, Prompts};
use super::reply::Route;
use super::structured::Structured;
use super::tools::ToolParams;
use crate::parsers::Parts;
use crate::text::Tokenizer;

pub struct Completions;

#[derive(Deserialize, JsonSchema)]
pub struct CompletionParams<'a> {
    /// A string, a list of token ids, or a list of either.
    #[serde(borrow)]
    #[schemars(with = "Value")]
    prompt: &'a RawValue,
    /// As in vLLM, null differs from absent here: it runs to the end of the context.
    #[serde(default = "default_max_tokens")]
    max_tokens: Option<i64>,
    /// Returns each token's log-probability, with this many of the likeliest.
    logprobs: Option<i64>,
    /// Begins the reply with the prompt. `max_tokens` may then be 0.
    echo: Option<bool>,
    add_special_tokens: Option<bool>,
}

fn default_max_tokens() -> Option<i64> {
    Some(16)
}

enum Given {
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

impl Given {
    /// The first two marks tell the four forms apart, so an error can name the element at fault.
    fn parse(json: &str) -> Result<Self, ApiError> {
        let mut marks = json.chars().filter(|mark| !mark.is_whitespace());
        Ok(match (marks.next(), marks.next()) {
            (Some('['), Some('"')) => Self::Texts(parse_part("prompt", json)?),
            (Some('['), Some('[')) => Self::Tokens(parse_part("prompt", json)?),
            (Some('['), _) => Self::Tokens(vec![parse_part("prompt", json)?]),
            _ => Self::Texts(vec![parse_part("prompt", json)?]),
        })
    }
}

impl Route for Completions {
    const NAME: &str = "completion";
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    const PROMPT_IN_CHOICE: bool = true;

    fn prompts(body: &JsonBody, api: &Api) -> Result<Prompts, ApiError> {
        let params: CompletionParams = body.parse()?;
        if body.parse::<ToolParams>()?.check()?.may_be_called() {
            return Err(ApiError::invalid("tools", "tools need /v1/chat/completions"));
        }
        let form = Form { grammar: body.parse::<Structured>()?.grammar()?, ..Form::default() };
        let echoes = params.echo.unwrap_or(false);
        let max_tokens =
            count_within("max_tokens", params.max_tokens, usize::from(!echoes)..=api.engine.limits.max_model_len)?;
        let num_logprobs = count_within("logprobs", params.logprobs, 0..=MAX_LOGPROBS)?;
        let (tokens, echo) = match Given::parse(params.prompt.get())? {
            Given::Texts(texts) => {
                in_one_call("prompt", texts.len(), MAX_CHOICES, "prompts")?;
                let encode =
                    |text: &String| encode_prompt("prompt", text, params.add_special_tokens.unwrap_or(true), api);
                (texts.iter().map(encode).collect::<Result<_, _>>()?, echoes.then_some(texts))
            }
            Given::Tokens(tokens) => {
                let texts =
                    echoes.then(|| tokens.iter().map(|prompt| api.engine.tokenizer.decode(prompt, false)).collect());
                (tokens, texts)
            }
        };
        Ok(Prompts { param: "prompt", tokens, max_tokens, num_logprobs, echo, form })
    }

    fn opening(_index: usize) -> Option<Value> {
        None
    }

    fn content(parts: Parts, _streamed: bool, _api: &Api) -> (&'static str, Value) {
        ("text", parts.content.into())
    }

    fn logprobs(picks: &[Pick], offset: &mut usize, tokenizer: &Tokenizer) -> Object {
        let (mut offsets, mut picked, mut tokens, mut tops) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for Pick { token, logprobs } in picks {
            let text = tokenizer.token_text(*token);
            offsets.push(*offset);
            *offset += text.chars().count();
            tokens.push(text);
            picked.push(logprobs.as_ref().map(|logprobs| f64::from(logprobs.picked)));
            tops.push(logprobs.as_ref().map(|logprobs| {
                let mut top = Map::new();
                for &(token, logprob) in [(*token, logprobs.picked)].iter().chain(&logprobs.top) {
                    // Parts of characters all read as U+FFFD; the first keeps the key.
                    top.entry(tokenizer.token_text(token)).or_insert(logprob.into());
                }
                write(top)
            }));
        }
        let scores = Object::default().with("text_offset", offsets).with("token_logprobs", picked);
        scores.with("tokens", tokens).with("top_logprobs", tops)
    }
}
