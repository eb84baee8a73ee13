//! Scores of documents for a query: Jina's and Cohere's `/rerank`, and vLLM's `/score`.

use inflight_protocol::lenient;
use inflight_protocol::limits::MAX_CHOICES_PER_CALL;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::params::unsupported::{Unsupported, refuse_unsupported};
use super::pooling_dialect::{Envelope, List, PoolingDialect};
use crate::frontend::checks::in_one_call;
use crate::http::JsonBody;
use crate::pooling::{Job, Pooler, Texts};

pub const RERANK_PATHS: [&str; 3] = ["/v1/rerank", "/v2/rerank", "/rerank"];
pub const SCORE_PATHS: [&str; 2] = ["/v1/score", "/score"];

const UNSUPPORTED: &Unsupported =
    &[("max_tokens_per_doc", &["0"]), ("max_tokens_per_query", &["0"]), ("instruction", &[]), ("rank_fields", &[])];

#[derive(Deserialize, JsonSchema)]
pub struct RerankParams {
    query: String,
    /// Each is a string, or an object with a `text`.
    documents: Value,
    /// Returns only this many of the best. 0 returns all.
    #[serde(default, alias = "top_k", deserialize_with = "lenient::option")]
    top_n: Option<usize>,
    /// False leaves their texts out of the reply.
    #[serde(default, deserialize_with = "lenient::option")]
    return_documents: Option<bool>,
}

/// Each side is a string or a list of them. There is one query, or one for each document.
#[derive(Deserialize, JsonSchema)]
pub struct ScoreParams {
    queries: Option<Value>,
    documents: Option<Value>,
    /// The rest are other names of those two.
    items: Option<Value>,
    text_1: Option<Value>,
    text_2: Option<Value>,
    data_1: Option<Value>,
    data_2: Option<Value>,
}

#[derive(Serialize)]
struct Ranking {
    #[serde(flatten)]
    envelope: Envelope,
    results: Vec<Ranked>,
}

#[derive(Serialize)]
struct Ranked {
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Document>,
    relevance_score: f32,
}

#[derive(Serialize)]
struct Document {
    text: String,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "score")]
struct Scored {
    index: usize,
    score: f32,
}

pub struct Rerank {
    top_n: usize,
    /// Empty if the reply leaves them out.
    documents: Vec<String>,
}

impl PoolingDialect for Rerank {
    const NAME: &str = "rerank";
    const ID_PREFIX: &str = "rerank-";

    fn read(body: &JsonBody, _: &Pooler) -> Result<(Job, Self), ApiError> {
        refuse_unsupported(body, UNSUPPORTED)?;
        let params: RerankParams = body.parse()?;
        let documents = read_texts("documents", params.documents)?;
        let rerank = Self {
            top_n: params.top_n.filter(|&count| count > 0).unwrap_or(usize::MAX),
            documents: if params.return_documents == Some(false) { Vec::new() } else { documents.list.clone() },
        };
        Ok((Job::Score { queries: Texts { param: "query", list: vec![params.query] }, documents }, rerank))
    }

    fn write(self, envelope: Envelope, scores: Vec<Vec<f32>>) -> impl Serialize {
        let mut documents = self.documents.into_iter().map(|text| Document { text });
        let mut results = Vec::new();
        for (index, score) in scores.iter().enumerate() {
            results.push(Ranked { index, document: documents.next(), relevance_score: score[0] });
        }
        results.sort_by(|one, other| other.relevance_score.total_cmp(&one.relevance_score));
        results.truncate(self.top_n);
        Ranking { envelope, results }
    }
}

pub struct Score;

impl PoolingDialect for Score {
    const NAME: &str = "score";
    const ID_PREFIX: &str = "score-";

    fn read(body: &JsonBody, _: &Pooler) -> Result<(Job, Self), ApiError> {
        refuse_unsupported(body, UNSUPPORTED)?;
        let ScoreParams { queries, documents, items, text_1, text_2, data_1, data_2 } = body.parse()?;
        let queries = first_given(vec![("queries", queries), ("text_1", text_1), ("data_1", data_1)])?;
        let documents =
            first_given(vec![("documents", documents), ("text_2", text_2), ("items", items), ("data_2", data_2)])?;
        let (num_queries, num_documents) = (queries.list.len(), documents.list.len());
        if num_queries != 1 && num_queries != num_documents {
            let message = format!(
                "{} has {num_queries} texts and {} has {num_documents}; send one, or one for each",
                queries.param, documents.param
            );
            return Err(ApiError::invalid(queries.param, message));
        }
        Ok((Job::Score { queries, documents }, Self))
    }

    fn write(self, envelope: Envelope, scores: Vec<Vec<f32>>) -> impl Serialize {
        let data = scores.iter().enumerate().map(|(index, score)| Scored { index, score: score[0] });
        List { envelope, data: data.collect() }
    }
}

fn first_given(names: Vec<(&'static str, Option<Value>)>) -> Result<Texts, ApiError> {
    let (usual_name, other_name) = (names[0].0, names[1].0);
    match names.into_iter().find_map(|(param, given)| Some((param, given?))) {
        Some((param, given)) => read_texts(param, given),
        None => Err(ApiError::schema(usual_name, format!("it is required, under this name or as {other_name}"))),
    }
}

fn read_texts(param: &'static str, given: Value) -> Result<Texts, ApiError> {
    let entries = match given {
        Value::Array(entries) => entries,
        text @ Value::String(_) => vec![text],
        _ => return Err(ApiError::schema(param, "expected a string or a list of strings")),
    };
    if entries.is_empty() {
        return Err(ApiError::invalid(param, format!("{param} is empty")));
    }
    in_one_call(param, entries.len(), MAX_CHOICES_PER_CALL, "texts")?;
    let mut list = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let not_text = || ApiError::schema(&format!("{param}[{index}]"), "expected a string, or an object with a text");
        list.push(entry.as_str().or(entry["text"].as_str()).ok_or_else(not_text)?.to_owned());
    }
    Ok(Texts { param, list })
}
