//! The HTTP plumbing that Inflight's programs share.
//!
//! The engine and the gateway accept connections, check keys and word errors with the same code, so that a client
//! cannot tell which of them it has reached. The gateway and the operator poll pods with the same [`Probe`].

mod adapter_reader;
mod body_budget;
mod body_guard;
mod connections;
mod error;
mod error_format;
mod event_stream;
mod followed_file;
mod json_file;
mod key;
mod key_file;
mod listen;
mod load_reader;
mod metrics;
mod model_id;
mod probe;
mod refusals;
mod signals;
mod unread_body;

pub use adapter_reader::AdapterReader;
pub use body_budget::{BodyBudget, Caller};
pub use body_guard::hold_until_sent;
pub use connections::Connections;
pub use error::{ApiError, MAX_BODY_BYTES};
pub use error_format::{format_errors, in_format};
pub use event_stream::EVENT_STREAM_HEADERS;
pub use followed_file::follow;
pub use json_file::follow_json_file;
pub use key::{ANTHROPIC_KEY_HEADER, ApiKeys, presented_keys, unauthorized};
pub use key_file::read_keys;
pub use listen::{LISTEN_BACKLOG, bind, raise_file_limit};
pub use load_reader::LoadReader;
pub use metrics::exposition;
pub use model_id::{key_hash, model_id};
pub use probe::{LoadError, Probe};
pub use refusals::log_refusals;
pub use signals::Signals;
