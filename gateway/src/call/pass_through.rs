//! A request that is not load: it takes no slot, is never held and wakes nothing.

use std::{sync::Arc, time::Duration};

use axum::{http::StatusCode, response::Response};
use inflight_protocol::STALE_AFTER;
use inflight_serving::ApiError;

use super::{
    BufferedRequest,
    attempt::{Attempt, AttemptError, MAX_ATTEMPTS},
    relay::{LoadShare, relay},
};
use crate::{
    Gateway,
    backend::{Backend, SilenceLimits},
    telemetry::FailureReason,
};

/// No engine served the request.
pub struct Unserved {
    /// How the last engine that it reached failed, if it reached any.
    last_error: Option<AttemptError>,
    /// Otherwise it has used up its attempts.
    pub ran_out_of_engines: bool,
}

/// Only an engine that cannot be reached leaves routing. Else a caller could empty it with a path that fails.
pub async fn pass_through(
    gateway: &Arc<Gateway>,
    backend: &Arc<Backend>,
    request: &BufferedRequest,
) -> Result<Response, Unserved> {
    // A request that changes an engine may be the very thing that keeps it busy.
    let limit = if request.is_repeatable() { STALE_AFTER } else { backend.settings().queue_timeout };
    let silence_limits = SilenceLimits { with_other_engine: limit, without_other_engine: limit };
    let mut failed_engines = Vec::new();
    let mut last_error = None;
    for _ in 0..MAX_ATTEMPTS {
        let Some(decision) = backend.queue.least_loaded_engine(&failed_engines) else {
            return Err(Unserved { last_error, ran_out_of_engines: true });
        };
        failed_engines.push(decision.engine);
        let attempt = Attempt {
            gateway: gateway.clone(),
            backend: backend.clone(),
            decision,
            waited: Duration::ZERO,
            silence_limits,
        };
        match attempt.run(request).await {
            Ok(reply) => return Ok(relay(reply, LoadShare::default(), gateway, backend)),
            Err(AttemptError::Unreachable) => {
                backend.queue.update_balancer(|balancer| balancer.record_failure(decision.engine));
            }
            Err(error) => {
                let may_have_run = !matches!(error, AttemptError::Declined(_));
                last_error = Some(error);
                if may_have_run && !request.is_repeatable() {
                    break;
                }
            }
        }
    }
    let ran_out_of_engines = last_error.is_none();
    Err(Unserved { last_error, ran_out_of_engines })
}

impl Unserved {
    /// For a request that the gateway can neither answer itself nor hold.
    pub fn into_response(self, gateway: &Arc<Gateway>, backend: &Arc<Backend>) -> Result<Response, ApiError> {
        match self.last_error {
            None => Err(ApiError::unavailable("no engine is running; only an inference request starts one")),
            Some(AttemptError::Declined(reply)) => Ok(relay(*reply, LoadShare::default(), gateway, backend)),
            Some(_) => {
                backend.telemetry.record_failure(FailureReason::EnginesFailed);
                Err(ApiError::status(StatusCode::BAD_GATEWAY, "the engine gave no whole reply"))
            }
        }
    }
}
