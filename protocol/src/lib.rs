//! What crosses a wire between Inflight's programs. It does no I/O.
//!
//! Programs of different releases run side by side during an upgrade, and logs outlive them all. So a field is never
//! removed or renamed, and a reader asks only for the fields that it needs.

mod adapters;
mod error;
mod fingerprint;
mod keys;
mod latency;
pub mod lenient;
pub mod limits;
mod load;
pub mod pool;
mod record;
pub mod resuming;
pub mod shared_gateway;
mod wire_format;

pub use adapters::{
    ADAPTER_LIST_VARIABLE, ADAPTER_REPORTS_PATH, AdapterList, AdapterReport, AdapterReports, AdapterSource,
};
pub use error::{ErrorBody, ErrorDetail, REQUEST_FAILED_TYPE, SHOULD_RETRY_HEADER};
pub use fingerprint::Fingerprint;
pub use keys::parse_keys;
pub use latency::{Buckets, Latencies};
pub use load::{EngineLoad, GatewayLoad, Load, STALE_AFTER, still_queued};
pub use record::{LoggedRequest, RequestRecord, Timings};
pub use wire_format::{ServerEvent, WireFormat};

/// Claude Code's first system block begins so, and differs in every request. Left in, it would make each prompt a new
/// one to the prefix cache.
pub const BILLING_BLOCK_PREFIX: &str = "x-anthropic-billing-header";

/// The header in which the gateway tells an engine how many milliseconds a request has waited already.
pub const WAITED_HEADER: &str = "x-inflight-waited-ms";

/// The caller's id for a request, or one that an engine has made up. It becomes part of the reply's id.
pub const REQUEST_ID_HEADER: &str = "x-request-id";

/// The header in which a shared gateway names the caller's team. Engines believe it only beside the hand-over key.
pub const TEAM_HEADER: &str = "x-inflight-team";

/// Selects the objects that the operator has made, and the EndpointSlices of its Services.
pub const MANAGED_SELECTOR: &str = "app.kubernetes.io/managed-by=inflight-operator";
