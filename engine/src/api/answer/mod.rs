//! The one handler behind all the routes that generate.
//!
//! ```text
//! body -> Dialect::read -> Reply -> pieces -+- plain: for a client
//!                                           +- frames: for a gateway, which may take the reply to another engine
//! ```

mod frames;
mod pieces;
mod plain;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use futures::StreamExt;
use inflight_serving::ApiError;
use tokio_util::sync::CancellationToken;

pub use self::frames::{hand_over, withdraw_ticket};
use self::pieces::Piece;
use super::Task;
use super::dialect::Dialect;
use crate::frontend::Arrival;
use crate::generate::{Generator, JournalMode, Reply};
use crate::http::{RawBody, headers};

pub async fn answer<D: Dialect>(
    State(task): State<Task>,
    Extension(arrival): Extension<Arrival>,
    request_headers: HeaderMap,
    body: RawBody,
) -> Result<Response, ApiError> {
    let generator = Arc::clone(task.generator()?);
    let submitted = submit::<D>(&generator, arrival, body).await;
    let (mut reply, dialect) = submitted.map_err(|error| error.with_param_names(D::PARAM_NAMES))?;

    let unenforced = headers::unenforced_keywords(&reply.unenforced_keywords);
    let load_format = headers::load_format(&request_headers);
    let load = Arc::clone(&generator.engine.status.load);
    let add_headers = move |response: &mut Response| {
        response.headers_mut().extend(unenforced.clone());
        if let Some(format) = load_format {
            response.headers_mut().extend(headers::load_report(format, &load.read()));
        }
    };

    let opening = reply.resumable.as_ref().map(|resumable| resumable.opening);
    let journal = reply.take_journal();
    if dialect.is_streamed() {
        let pieces = pieces::of_stream(generator, reply, dialect);
        let mut response = match opening {
            Some(opening) => frames::respond(opening, &journal, pieces, D::FORMAT),
            None => plain::stream(pieces),
        };
        add_headers(&mut response);
        return Ok(response);
    }
    // The load is read when the reply is complete.
    let pieces = pieces::of_whole(generator, reply, dialect).map(move |mut piece| {
        if let Piece::Whole(Ok(response)) = &mut piece {
            add_headers(response);
        }
        piece
    });
    match opening {
        Some(opening) => Ok(frames::respond(opening, &journal, pieces, D::FORMAT)),
        None => plain::whole(pieces).await,
    }
}

async fn submit<D: Dialect>(
    generator: &Arc<Generator>,
    mut arrival: Arrival,
    body: RawBody,
) -> Result<(Reply, D), ApiError> {
    // This future is dropped when the client hangs up.
    let client_gone = CancellationToken::new();
    let _on_drop = client_gone.clone().drop_guard();
    let preparing = generator.off_thread(body.workload(), move |generator| {
        let started = generator.engine.status.clock.now();
        let journal_mode = JournalMode::read(body.journal.as_deref())?;
        if let JournalMode::From(journal) = &journal_mode {
            arrival = journal.first_arrival(arrival)?;
        }
        let (request, dialect) = D::read(&body.json()?, &arrival.origin, generator)?;
        let prepared = generator.prepare(request, arrival, &client_gone)?;
        generator.engine.status.metrics.calls.record_render(D::NAME, generator.engine.status.clock.now() - started);
        Ok((prepared, journal_mode, dialect))
    });
    let (prepared, journal_mode, dialect) = preparing.await?;
    Ok((generator.submit(prepared, journal_mode).await?, dialect))
}
