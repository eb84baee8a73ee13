//! A reference to a Secret, which several fields have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One value of a Secret in the same namespace. Only pods read it; the operator never does.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretKey {
    /// The Secret, in the same namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,

    /// The entry of that Secret.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// A whole Secret in the same namespace. Only pods read it; the operator never does.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretName {
    /// The Secret, in the same namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}
