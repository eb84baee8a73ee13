//! `spec.pool`.

use kube::core::Rule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Engines lent by an EnginePool, in place of pods of the resource's own.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolRef {
    /// An EnginePool in this namespace.
    #[schemars(length(max = 55), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// When engines are short, a resource takes them from those of a lower priority.
    #[serde(default)]
    pub priority: i32,
}

/// Refuses a list or a map of the spec that has entries. An empty one is what a chart writes for none.
pub(crate) fn refuse_entries(field: &str) -> Rule {
    refuse(field, &format!("!has(self.{field}) || size(self.{field}) == 0"))
}

pub(crate) fn refuse_field(field: &str) -> Rule {
    refuse(field, &format!("!has(self.{field})"))
}

fn refuse(field: &str, is_unset: &str) -> Rule {
    let in_pool = field.trim_start_matches("model.");
    Rule::new(format!("!has(self.pool) || {is_unset}")).message(
        format!("a pooled engine is already running, and cannot take {field}: set {in_pool} in the EnginePool")
            .as_str(),
    )
}
