//! What the served model does, which is the state of every route.

use std::sync::Arc;

use inflight_serving::ApiError;

use crate::frontend::Frontend;
use crate::generate::Generator;
use crate::pooling::Pooler;

#[derive(Clone)]
pub enum Task {
    Generate(Arc<Generator>),
    Pool(Arc<Pooler>),
}

impl From<Generator> for Task {
    fn from(generator: Generator) -> Self {
        Self::Generate(Arc::new(generator))
    }
}

impl From<Pooler> for Task {
    fn from(pooler: Pooler) -> Self {
        Self::Pool(Arc::new(pooler))
    }
}

impl Task {
    pub fn frontend(&self) -> &Arc<Frontend> {
        match self {
            Self::Generate(generator) => &generator.frontend,
            Self::Pool(pooler) => &pooler.frontend,
        }
    }

    /// Sends every reply that can be resumed back to its gateway.
    pub fn hand_over_all(&self) {
        if let Self::Generate(generator) = self {
            generator.tickets.hand_over_all();
        }
    }

    pub(super) fn generator(&self) -> Result<&Arc<Generator>, ApiError> {
        match self {
            Self::Generate(generator) => Ok(generator),
            Self::Pool(_) => Err(self.cannot("chat or generate text")),
        }
    }

    /// One that gives embeddings, if `needs_embeddings`. Any gives scores.
    pub(super) fn pooler(&self, needs_embeddings: bool) -> Result<&Arc<Pooler>, ApiError> {
        match self {
            Self::Pool(pooler) if !(needs_embeddings && pooler.is_cross_encoder()) => Ok(pooler),
            _ => Err(self.cannot(if needs_embeddings { "give embeddings" } else { "rank texts" })),
        }
    }

    fn cannot(&self, asked: &str) -> ApiError {
        let (kind, routes) = match self {
            Self::Generate(_) => {
                ("a model that generates text", "/v1/chat/completions, /v1/completions, /v1/responses and /v1/messages")
            }
            Self::Pool(pooler) if pooler.is_cross_encoder() => ("a reranking model", "/v1/rerank and /v1/score"),
            Self::Pool(_) => ("an embedding model", "/v1/embeddings, /v1/rerank and /v1/score"),
        };
        let name = &self.frontend().model.names[0];
        let message = format!("`{name}` is {kind}, and cannot {asked}. It answers {routes}");
        ApiError::invalid("model", message).because("the model cannot serve this route")
    }
}
