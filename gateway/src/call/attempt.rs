//! One try of a request on one engine, up to the point where the client can be sent the reply.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Bytes,
    http::{Request, StatusCode},
    response::Response,
};
use tracing::debug;

use super::{BufferedRequest, RequestKind, headers, reply::Reply};
use crate::{
    Gateway,
    backend::{Backend, RoutingDecision, SilenceLimits, Unresponsive},
    engine_client::SendError,
};

/// A request that makes engines crash must not be sent to them all.
pub const MAX_ATTEMPTS: usize = 3;

pub enum AttemptError {
    /// The engine has seen nothing of the request, or is a pool's and has moved on to another model.
    Unreachable,
    /// The connection broke, or the reply was badly framed.
    BrokenReply,
    /// The engine answers no poll, and the call has waited for it long enough.
    Unresponsive(Unresponsive),
    /// The engine said that it cannot serve now. The client gets this reply if it was the last attempt.
    Declined(Box<Reply>),

    // The rest are only for a reply that can be resumed.
    /// The engine is silent, on its polls and on its replies, and another has room.
    WentSilent,
    /// The engine said in mid-reply that it cannot go on.
    EngineFailed,
    /// The engine stopped, as it was asked to.
    HandedOver,
    /// The engine would not take the journal.
    NotResumed(StatusCode),
}

pub struct Attempt {
    pub gateway: Arc<Gateway>,
    pub backend: Arc<Backend>,
    pub decision: RoutingDecision,
    /// Since the gateway had the whole request.
    pub waited: Duration,
    pub silence_limits: SilenceLimits,
}

impl Attempt {
    /// For a reply that cannot be resumed.
    pub async fn run(&self, request: &BufferedRequest) -> Result<Reply, AttemptError> {
        let response = self.send(request, None).await?;
        self.read_start(request, response).await
    }

    /// Returns with the reply's headers. A `journal`, even an empty one, asks for a reply that can be resumed.
    pub async fn send(&self, request: &BufferedRequest, journal: Option<&[u8]>) -> Result<Response, AttemptError> {
        let mut body = request.body_for_engine();
        body.extend(journal.map(Bytes::copy_from_slice));
        let mut headers = headers::for_engine(&request.head.headers, body.iter().map(Bytes::len).sum(), self.waited);
        self.gateway.keys.replace_for_engine(&mut headers);
        let team = request.team.as_ref().map_or("", |team| &team.share.name);
        headers::add_trusted(
            &mut headers,
            journal.map(<[u8]>::len),
            team,
            self.backend.settings().hand_over_key.as_ref(),
        );
        let mut engine_request = Request::new(body);
        *engine_request.method_mut() = request.head.method.clone();
        *engine_request.uri_mut() = request.head.uri.clone();
        *engine_request.headers_mut() = headers;

        let engine = self.decision.address;
        let sending = self.gateway.engine_client.send(engine, engine_request);
        let response = self.unless_unresponsive(sending).await?.map_err(|error| {
            debug!("the engine at {engine} failed: {error}");
            match error {
                SendError::Unreachable(_) => AttemptError::Unreachable,
                SendError::Disconnected(_) => AttemptError::BrokenReply,
            }
        })?;
        if response.status() == StatusCode::MISDIRECTED_REQUEST {
            return Err(AttemptError::Unreachable);
        }
        // `Upgrade` is not passed on, so no engine has been asked to switch protocols.
        if response.status().is_informational() || headers::has_unknown_transfer_coding(response.headers()) {
            return Err(AttemptError::BrokenReply);
        }
        Ok(response)
    }

    /// Reads until the client can be sent the reply.
    pub async fn read_start(&self, request: &BufferedRequest, response: Response) -> Result<Reply, AttemptError> {
        let response = match &request.team {
            Some(team) => team.clone().count_tokens_in(response),
            None => response,
        };
        let mut reply = Reply::new(response, request.format(), self.decision.address, &self.backend.memory.replies);
        self.unless_unresponsive(reply.body.read_start()).await?.map_err(|_| AttemptError::BrokenReply)?;
        let is_declined = match request.kind {
            RequestKind::Inference => reply.is_engine_error(),
            // Any other error is the answer to this request, and says nothing of the engine's health.
            _ => reply.status == StatusCode::SERVICE_UNAVAILABLE,
        };
        if is_declined {
            return Err(AttemptError::Declined(Box::new(reply)));
        }
        Ok(reply)
    }

    async fn unless_unresponsive<T>(&self, work: impl Future<Output = T>) -> Result<T, AttemptError> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            unresponsive = self.backend.wait_until_unresponsive(self.decision, self.silence_limits) => {
                Err(AttemptError::Unresponsive(unresponsive))
            }
        }
    }
}
