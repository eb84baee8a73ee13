//! The gateway: it sends each request to the engine with the least load, and holds it while all are full.
//!
//! A *backend* is one resource's engines and queue. A *call* is one client's request. A call makes an *attempt* on one
//! engine at a time, and outlives an attempt that fails. With Inflight's engines it does so even in mid-reply.
//!
//! ```text
//! client -> routes -> call --attempt--> engine_client --> engine
//!                      | waits for a slot                   |
//!                      v                                    | /load
//!                   backend: queue -> balancer <- polling <-+
//!                                                   ^  ^
//!                         EndpointSlices -> discovery  peers' reports
//! ```

mod backend;
mod call;
mod engine_client;
mod events;
mod gateway;
mod options;
mod prefix;
mod routes;
mod server;
mod telemetry;

pub use backend::{Endpoints, EngineEndpoint};
pub use call::inspect_body;
pub use gateway::Gateway;
pub use options::{Options, Settings};
pub use server::{run, serve};
