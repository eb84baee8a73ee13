//! What a request is for, by its method and path.

use axum::{extract::Request, http::Method};
use percent_encoding::percent_decode_str;

use crate::call::RequestKind;

/// How the paths of inference end, vLLM's included. Only a POST to one of these is counted, and can wake a resource.
const INFERENCE_PATH_SUFFIXES: [&str; 18] = [
    "/completions",
    "/completions/batch",
    "/responses",
    "/messages",
    "/embeddings",
    "/embed",
    "/pooling",
    "/classify",
    "/score",
    "/rerank",
    "/transcriptions",
    "/translations",
    "/invocations",
    "/inference/v1/generate",
    "/generative_scoring",
    "/cohere/v2/chat",
    "/v1/decisions",
    "/v1/systemone",
];
const TOKENIZER_PATH_SUFFIXES: [&str; 3] = ["/tokenize", "/detokenize", "/messages/count_tokens"];
const MODEL_PATH_PREFIX: &str = "/v1/models/";

pub struct Classified {
    pub kind: RequestKind,
    /// Decoded, and without a slash at the end.
    pub path: String,
}

impl Classified {
    pub fn of(request: &Request) -> Self {
        // vLLM decodes a path before it routes, so an escaped letter must not lead past the queue.
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy().trim_end_matches('/').to_owned();
        Self { kind: classify(request.method(), &path), path }
    }

    /// Whether an engine with keys would ask for one.
    pub fn needs_key(&self) -> bool {
        match self.kind {
            RequestKind::Inference => true,
            // A browser never sends the key with a preflight.
            RequestKind::Preflight => false,
            RequestKind::Tokenizer | RequestKind::ModelList | RequestKind::Model | RequestKind::Other => {
                self.path.contains("/v1/")
            }
        }
    }

    /// The name that a request of the kind `Model` asks about.
    pub fn model_in_path(&self) -> &str {
        self.path.split_once(MODEL_PATH_PREFIX).unwrap_or_default().1
    }
}

fn classify(method: &Method, path: &str) -> RequestKind {
    let ends_in = |suffixes: &[&str]| suffixes.iter().any(|suffix| path.ends_with(suffix));
    match *method {
        Method::POST if ends_in(&INFERENCE_PATH_SUFFIXES) => RequestKind::Inference,
        Method::POST if ends_in(&TOKENIZER_PATH_SUFFIXES) => RequestKind::Tokenizer,
        Method::GET | Method::HEAD if path.ends_with("/v1/models") => RequestKind::ModelList,
        Method::GET | Method::HEAD if path.contains(MODEL_PATH_PREFIX) => RequestKind::Model,
        Method::GET if path.ends_with("/tokenizer_info") => RequestKind::Tokenizer,
        Method::OPTIONS => RequestKind::Preflight,
        _ => RequestKind::Other,
    }
}
