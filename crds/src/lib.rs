//! The InferenceDeployment resource: its types, and the definition that is generated from them.

mod definition;
mod spec;
mod status;

pub use definition::{api_resource, definition};
pub use spec::{Autoscaling, Engine, InferenceDeployment, InferenceDeploymentSpec, Model, ModelCache, PodSettings};
pub use status::InferenceDeploymentStatus;

/// Label whose value names the InferenceDeployment that an object belongs to.
pub const DEPLOYMENT_LABEL: &str = "inflight.dev/deployment";

/// The port of every engine pod and of the Service in front of them.
pub const PORT: u16 = 8000;
