//! The resources InferenceDeployment, InferenceGateway and EnginePool: their types, and the definitions that are generated from them.
//!
//! The doc comments on the types and their fields are what `kubectl explain` shows. After a change, run `make crds`.

mod autoscaling;
mod definition;
mod engine;
mod engine_pool;
mod gateway;
mod inference_gateway;
mod limits;
mod model;
mod names;
mod pod;
mod pool;
mod quantities;
mod secret;
mod service;
mod spec;
mod status;
mod update;

pub use autoscaling::{Autoscaling, DEFAULT_TARGET_REQUESTS, LatencyGoals};
pub use definition::{
    api_resource, definition, gateway_api_resource, gateway_definition, pool_api_resource, pool_definition,
};
pub use engine::{Engine, Runtime};
pub use engine_pool::{EnginePool, EnginePoolSpec, EnginePoolStatus, PoolAutoscaling, PoolShare};
pub use gateway::{DEFAULT_HAND_OVER_SECONDS, Gateway};
pub use inference_gateway::{InferenceGateway, InferenceGatewaySpec, InferenceGatewayStatus, Route, RouteTarget, Team};
pub use limits::MAX_REPLICAS;
pub use model::{Adapter, Model, ModelCache};
pub use pod::PodSettings;
pub use pool::PoolRef;
pub use secret::{SecretKey, SecretName};
pub use service::ServiceSettings;
pub use spec::{InferenceDeployment, InferenceDeploymentSpec};
pub use status::InferenceDeploymentStatus;
pub use update::UpdateSettings;

/// Label whose value names the InferenceDeployment that an object belongs to.
pub const DEPLOYMENT_LABEL: &str = "inflight.dev/deployment";

/// Label whose value names the InferenceGateway that an object belongs to.
pub const GATEWAY_LABEL: &str = "inflight.dev/gateway";

/// Label whose value names the EnginePool that an object belongs to. A pod that is lent has [`DEPLOYMENT_LABEL`] too.
pub const POOL_LABEL: &str = "inflight.dev/pool";
/// The port of every engine and gateway pod, and of the Service in front of them.
pub const PORT: u16 = 8000;
