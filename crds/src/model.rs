//! `spec.model`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::secret::SecretKey;

/// The model that the engine loads.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    /// A Hugging Face id, the path of a folder in the pod, or that of a folder in a bucket: s3://, gs:// or az://.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,

    /// A branch, tag or commit on the hub. Absent means main.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub revision: Option<String>,

    /// The name that clients put in a request's `model`. Absent means the model's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub served_name: Option<String>,

    /// A Hugging Face token, for a gated or private model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_secret_ref: Option<SecretKey>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<ModelCache>,

    /// LoRA adapters, which clients choose by `model`. Running pods follow changes to them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub adapters: Vec<Adapter>,
}

/// A LoRA adapter in peft's format.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Adapter {
    /// What clients put in a request's `model`. It may not have a comma.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,

    /// A Hugging Face id, the path of a folder in the pod, or that of a folder in a bucket.
    #[schemars(length(min = 1, max = 1024))]
    pub source: String,

    /// A branch, tag or commit on the hub. Absent means main. With any source, changing it loads the adapter again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub revision: Option<String>,
}

/// Storage that keeps downloads between pods. Without it every pod downloads the model. Several pods may fill it at once.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelCache {
    /// A PersistentVolumeClaim in the same namespace, mounted as HF_HOME.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
}
