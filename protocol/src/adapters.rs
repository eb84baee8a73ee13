//! LoRA adapters: the list that the operator gives a resource's pods, and what an engine reports of each.

use serde::{Deserialize, Serialize};

use crate::Fingerprint;

/// The variable that names a pod's file with an [`AdapterList`].
pub const ADAPTER_LIST_VARIABLE: &str = "INFLIGHT_ADAPTERS_FILE";
/// Where an engine answers with [`AdapterReports`].
pub const ADAPTER_REPORTS_PATH: &str = "/load?adapters=true";

/// The default stands for a file that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AdapterList {
    /// Differs whenever the adapters do. Pods repeat it in `/load`, which tells the operator that it has arrived.
    #[serde(default)]
    pub version: u32,
    pub adapters: Vec<AdapterSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdapterSource {
    pub name: String,
    /// A hub id, a folder or a bucket's URL.
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AdapterReports {
    /// Of the [`AdapterList`] that these reflect.
    pub adapter_list_version: Option<u32>,
    pub adapters: Vec<AdapterReport>,
}

/// An adapter whose source has changed is served from its earlier weights until the new ones load, also if they fail to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdapterReport {
    pub name: String,
    pub is_served: bool,
    /// For the first time from this source. Later tries keep the `error` of the last.
    pub is_loading: bool,
    /// On the device, so that a request for it need not wait for a slot.
    pub is_in_slot: bool,
    /// Of the weights that are served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
