//! `POST /v1/embeddings`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::tiktoken;
use crate::api::params::prompts::{Prompts, read_prompts};
use crate::api::params::unsupported::{Unsupported, refuse_other_names, refuse_unsupported};
use crate::api::pooling_dialect::{Envelope, List, PoolingDialect};
use crate::http::JsonBody;
use crate::pooling::{EmbeddingInput, Job, Pooler};

const UNSUPPORTED: &Unsupported =
    &[("embed_dtype", &[r#""float32""#]), ("endianness", &[r#""native""#, r#""little""#]), ("messages", &[])];

#[derive(Deserialize, JsonSchema)]
pub struct EmbeddingParams<'a> {
    /// A string, a list of token ids, or a list of either. Ids without the model's special tokens are taken for
    /// OpenAI's, unless `add_special_tokens` is false.
    #[serde(borrow)]
    #[schemars(with = "Value")]
    input: &'a RawValue,
    /// Keeps only the first this many.
    #[serde(default, deserialize_with = "lenient::option")]
    dimensions: Option<i64>,
    /// `float`, or `base64` of little-endian 32-bit floats.
    encoding_format: Option<String>,
    #[schemars(skip)]
    #[serde(default, deserialize_with = "lenient::option")]
    add_special_tokens: Option<bool>,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "embedding")]
struct Embedding {
    index: usize,
    embedding: Numbers,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Numbers {
    Floats(Vec<f32>),
    Base64(String),
}

pub struct Embeddings {
    is_base64: bool,
}

impl PoolingDialect for Embeddings {
    const NAME: &str = "embedding";
    const ID_PREFIX: &str = "embd-";
    const NEEDS_EMBEDDINGS: bool = true;

    fn read(body: &JsonBody, pooler: &Pooler) -> Result<(Job, Self), ApiError> {
        refuse_unsupported(body, UNSUPPORTED)?;
        refuse_other_names(body, &[("input_type", "prompt_name"), ("output_dimension", "dimensions")])?;
        let params: EmbeddingParams = body.parse()?;
        let is_base64 = match params.encoding_format.map(|format| format.to_lowercase()).as_deref() {
            None | Some("float") => false,
            Some("base64") => true,
            Some(_) => return Err(ApiError::invalid("encoding_format", "encoding_format must be float or base64")),
        };
        let input = match read_prompts("input", params.input)? {
            Prompts::Texts(texts) => EmbeddingInput::Texts(texts),
            Prompts::Tokens(lists) if lists.iter().all(Vec::is_empty) => {
                return Err(ApiError::invalid("input", "input is empty"));
            }
            Prompts::Tokens(lists) if params.add_special_tokens == Some(false) => EmbeddingInput::Tokens(lists),
            Prompts::Tokens(lists) => own_ids_or_texts(lists, pooler)?,
        };
        Ok((Job::Embed { input, dimensions: params.dimensions }, Self { is_base64 }))
    }

    fn write(self, envelope: Envelope, results: Vec<Vec<f32>>) -> impl Serialize {
        let mut data = Vec::new();
        for (index, numbers) in results.into_iter().enumerate() {
            let embedding = if self.is_base64 {
                Numbers::Base64(BASE64_STANDARD.encode(Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes))))
            } else {
                Numbers::Floats(numbers)
            };
            data.push(Embedding { index, embedding });
        }
        List { envelope, data }
    }
}

/// Only special tokens show whose ids these are: a short list reads as well in one vocabulary as in another.
fn own_ids_or_texts(lists: Vec<Vec<u32>>, pooler: &Pooler) -> Result<EmbeddingInput, ApiError> {
    let has_special_tokens = pooler.has_special_tokens(&lists[0]);
    if has_special_tokens == Some(true) {
        return Ok(EmbeddingInput::Tokens(lists));
    }
    match tiktoken::decode(&lists) {
        Some(texts) => Ok(EmbeddingInput::Texts(texts)),
        None if has_special_tokens.is_none() => Ok(EmbeddingInput::Tokens(lists)),
        None => Err(ApiError::invalid(
            "input",
            "input has ids without the model's special tokens, and they are not up to 300,000 ids of OpenAI's \
             vocabulary; send text, or set add_special_tokens to false if they are the model's own",
        )),
    }
}
