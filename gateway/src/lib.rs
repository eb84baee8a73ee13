//! The gateway: it sends each request to the engine with the least load, and holds it while all are full.
//!
//! A *backend* is one resource's engines and queue. A *call* is one client's request. A call makes an *attempt* on one
//! engine at a time, and outlives an attempt that fails. With Inflight's engines it does so even in mid-reply.
//!
//! ```text
//! client -> routes -> call --attempt--> engine_client --> engine
//!             |        | waits for a slot                   |
//!             |        v                                    | /load
//!             |     backend: queue -> balancer <- polling <-+
//!             v                ^                    ^
//!          shared            peers              discovery <- EndpointSlices
//! ```
//!
//! A resource's own gateway has one backend. A shared gateway has many, and `shared` says which of them a request
//! may use.

mod backend;
mod call;
mod conversation;
mod discovery;
mod engine_client;
mod events;
mod gateway;
mod keys;
mod memory;
mod options;
mod peers;
mod prefix;
mod raw_json;
mod resource_port;
mod routes;
mod server;
mod shared;
mod telemetry;

pub use backend::{Endpoints, EngineEndpoint};
pub use call::inspect_body;
pub use gateway::Gateway;
pub use options::{Options, Settings};
pub use server::{run, serve};
