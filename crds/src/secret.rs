//! A reference to a Secret, which several fields have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One value of a Secret in the same namespace. Only pods read it; the operator never does.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretKey {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,

    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// A whole Secret in the same namespace. Only pods read it; the operator never does.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretName {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}
