//! The HTTP server. It knows no API's dialect: those come as a list of routes.
//!
//! An inference request passes `auth`, then `admission`, which counts it, and then reaches its route. `probes` answers
//! everything that must not wait for the model.

mod admission;
mod auth;
mod body;
mod from_gateway;
pub(crate) mod headers;
pub(crate) mod probes;
mod routes;
mod server;
mod value_limit;

use std::time::Duration;

pub(crate) use body::{JsonBody, RawBody, parse_part};
pub(crate) use from_gateway::has_key;
pub(crate) use routes::{Access, ApiRoute};
pub use server::Server;

use inflight_flags::ApiArgs;

pub(crate) fn client_timeout(options: &ApiArgs) -> Duration {
    Duration::from_secs(options.client_timeout.into())
}
