//! The InferenceDeployment resource: its types, and the definition that is generated from them.
//!
//! The doc comments on the types and their fields are what `kubectl explain` shows. After a change, run `make crds`.

mod autoscaling;
mod definition;
mod engine;
mod gateway;
mod limits;
mod model;
mod pod;
mod quantities;
mod secret;
mod service;
mod spec;
mod status;
mod update;

pub use autoscaling::{Autoscaling, DEFAULT_TARGET_REQUESTS, LatencyGoals};
pub use definition::{api_resource, definition};
pub use engine::{Engine, Runtime};
pub use gateway::{DEFAULT_HAND_OVER_SECONDS, Gateway};
pub use limits::MAX_REPLICAS;
pub use model::{Adapter, Model, ModelCache};
pub use pod::PodSettings;
pub use secret::SecretKey;
pub use service::ServiceSettings;
pub use spec::{InferenceDeployment, InferenceDeploymentSpec};
pub use status::InferenceDeploymentStatus;
pub use update::UpdateSettings;

/// Label whose value names the InferenceDeployment that an object belongs to.
pub const DEPLOYMENT_LABEL: &str = "inflight.dev/deployment";

/// The port of every engine and gateway pod, and of the Service in front of them.
pub const PORT: u16 = 8000;
