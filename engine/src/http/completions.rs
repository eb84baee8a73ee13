//! `POST /v1/completions`.

use inflight_kernels::Pick;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Api;
use super::error::ApiError;
use super::json::{JsonBody, parse_part};
use super::params::{MAX_CHOICES, Prompts, encode};
use super::reply::Route;
use crate::text::Tokenizer;

const DEFAULT_MAX_TOKENS: Option<i64> = Some(16);

pub struct Completions;

#[derive(Deserialize)]
struct CompletionParams<'a> {
    #[serde(borrow)]
    prompt: &'a RawValue,
    /// As in vLLM, null differs from absent here: it runs to the end of the context.
    #[serde(default = "default_max_tokens")]
    max_tokens: Option<i64>,
    logprobs: Option<i64>,
    add_special_tokens: Option<bool>,
}

fn default_max_tokens() -> Option<i64> {
    DEFAULT_MAX_TOKENS
}

impl Route for Completions {
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";

    fn prompts(body: &JsonBody, api: &Api) -> Result<Prompts, ApiError> {
        let params: CompletionParams = body.parse()?;
        let json = params.prompt.get();
        let encode = |text: &String| encode("prompt", text, params.add_special_tokens.unwrap_or(true), api);
        // The first two marks tell the four forms apart, so an error can name the element at fault.
        let mut marks = json.chars().filter(|mark| !mark.is_whitespace());
        let tokens = match (marks.next(), marks.next()) {
            (Some('['), Some('"')) => {
                let texts: Vec<String> = parse_part("prompt", json)?;
                if texts.len() > MAX_CHOICES {
                    return Err(ApiError::invalid("prompt", format!("one call takes at most {MAX_CHOICES} prompts")));
                }
                texts.iter().map(encode).collect::<Result<_, _>>()?
            }
            (Some('['), Some('[')) => parse_part("prompt", json)?,
            (Some('['), _) => vec![parse_part("prompt", json)?],
            _ => vec![encode(&parse_part("prompt", json)?)?],
        };
        let (max_tokens, num_logprobs) = (("max_tokens", params.max_tokens), ("logprobs", params.logprobs));
        Ok(Prompts { param: "prompt", tokens, max_tokens, num_logprobs })
    }

    fn opening(_index: usize) -> Option<Value> {
        None
    }

    fn content(text: &str, _streamed: bool) -> (&'static str, Value) {
        ("text", text.into())
    }

    fn logprobs(picks: &[Pick], offset: &mut usize, tokenizer: &Tokenizer) -> Value {
        let (mut offsets, mut picked, mut tokens, mut tops) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (token, logprobs) in picks.iter().filter_map(|pick| Some((pick.token, pick.logprobs.as_ref()?))) {
            let text = tokenizer.token_text(token);
            let mut top = Map::new();
            for &(token, logprob) in [(token, logprobs.picked)].iter().chain(&logprobs.top) {
                // Parts of characters all read as U+FFFD; the likeliest keeps the key.
                top.entry(tokenizer.token_text(token)).or_insert(logprob.into());
            }
            offsets.push(*offset);
            *offset += text.chars().count();
            picked.push(logprobs.picked);
            tokens.push(text);
            tops.push(top);
        }
        json!({"text_offset": offsets, "token_logprobs": picked, "tokens": tokens, "top_logprobs": tops})
    }
}
