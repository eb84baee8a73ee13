//! The InferenceDeployment resource: its types, and the definition that is generated from them.

mod definition;
mod gateway;
mod pod;
mod spec;
mod status;

pub use definition::{api_resource, definition};
pub use gateway::Gateway;
pub use pod::PodSettings;
pub use spec::{
    Autoscaling, Engine, InferenceDeployment, InferenceDeploymentSpec, LatencyGoals, MAX_REPLICAS, Model, ModelCache,
    Runtime, SecretKey,
};
pub use status::InferenceDeploymentStatus;

/// Label whose value names the InferenceDeployment that an object belongs to.
pub const DEPLOYMENT_LABEL: &str = "inflight.dev/deployment";

/// The port of every engine and gateway pod, and of the Service in front of them.
pub const PORT: u16 = 8000;
