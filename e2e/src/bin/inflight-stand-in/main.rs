//! What tests and benchmarks run in pods. The model's name chooses the part to play:
//!
//! - `scripted`: the real engine on a model that only takes time
//! - `outside`: the world around a resource, with its clients and a model hub
//! - any other: a server whose `/load` the test sets

mod client;
mod hub;
mod reporter;
mod scripted;

use anyhow::Result;
use inflight_serving::Signals;
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let signals = Signals::listen()?;
    let listener = TcpListener::bind(("0.0.0.0", inflight_crds::PORT)).await?;
    let routes = match std::env::args().nth(1).as_deref() {
        Some("--model=scripted") => return scripted::serve(listener, signals).await,
        Some("--model=outside") => client::routes().merge(hub::routes()),
        _ => reporter::routes(),
    };
    tokio::spawn(axum::serve(listener, routes).into_future());
    signals.next().await;
    Ok(())
}
