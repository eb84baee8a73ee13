//! One try of a request on one engine, up to the point where the client can be sent the reply.

use std::{net::SocketAddr, time::Duration};

use axum::http::{Request, StatusCode};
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
    /// The engine has seen nothing of the request.
    Unreachable,
    /// The connection broke, or the reply was badly framed.
    BrokenReply,
    /// The engine answers no poll.
    Unresponsive(Unresponsive),
    /// The engine said that it cannot serve now. The client gets this reply if it was the last attempt.
    Declined(Box<Reply>),
}

/// `waited` is how long the request has been held.
pub async fn attempt(
    gateway: &Gateway,
    backend: &Backend,
    request: &BufferedRequest,
    decision: RoutingDecision,
    waited: Duration,
    silence_limits: SilenceLimits,
) -> Result<Reply, AttemptError> {
    let reply = tokio::select! {
        biased;
        outcome = start_reply(gateway, request, decision.address, waited) => outcome?,
        unresponsive = backend.wait_until_unresponsive(decision, silence_limits) => {
            return Err(AttemptError::Unresponsive(unresponsive));
        }
    };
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

async fn start_reply(
    gateway: &Gateway,
    request: &BufferedRequest,
    engine: SocketAddr,
    waited: Duration,
) -> Result<Reply, AttemptError> {
    let mut engine_request = Request::new(request.body.clone());
    *engine_request.method_mut() = request.head.method.clone();
    *engine_request.uri_mut() = request.head.uri.clone();
    *engine_request.headers_mut() = headers::for_engine(request, waited);

    let response = gateway.engine_client.send(engine, engine_request).await.map_err(|error| {
        debug!("the engine at {engine} failed: {error}");
        match error {
            SendError::Unreachable(_) => AttemptError::Unreachable,
            SendError::Disconnected(_) => AttemptError::BrokenReply,
        }
    })?;
    // `Upgrade` is not passed on, so no engine has been asked to switch protocols.
    if response.status().is_informational() || headers::has_unknown_transfer_coding(response.headers()) {
        return Err(AttemptError::BrokenReply);
    }
    let mut reply = Reply::new(response, request.format(), engine, &gateway.reply_budget);
    reply.body.read_start().await.map_err(|_| AttemptError::BrokenReply)?;
    Ok(reply)
}
