//! What can go wrong in a pass.

/// Admission refuses with these until it has noticed a new definition or a new quota, which takes it up to 30 s.
const PASSING_REFUSALS: [&str; 2] = ["cannot find RESTMapping", "status unknown for quota"];

/// Why a resource's objects are not as its spec asks. The text becomes the message of its conditions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the spec cannot be read: {0}; correct that field")]
    InvalidSpec(String),
    #[error("{kind} {name} exists and does not belong to this resource: delete it, or give the resource another name")]
    NameTaken { kind: String, name: String },
    #[error(
        "this namespace has no EnginePool {0}: create it, or correct pool.name. Any engines that it had go on serving"
    )]
    PoolNotFound(String),
    #[error("the API server refused the {kind}: {message}")]
    Refused { kind: String, message: String },
    #[error("cannot read or write the {kind}, and will try again: {message}")]
    ApiError { kind: String, message: String },
}

impl Problem {
    pub fn from_api<K: kube::Resource<DynamicType = ()>>(error: kube::Error) -> Self {
        let kind = K::kind(&()).into_owned();
        match error {
            kube::Error::Api(status)
                if matches!(status.code, 400 | 403 | 422)
                    && !PASSING_REFUSALS.iter().any(|words| status.message.contains(words)) =>
            {
                Self::Refused { kind, message: status.message }
            }
            kube::Error::Api(status) => Self::ApiError { kind, message: status.message },
            other => Self::ApiError { kind, message: other.to_string() },
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidSpec(_) => "InvalidSpec",
            Self::NameTaken { .. } => "NameTaken",
            Self::PoolNotFound(_) => "PoolNotFound",
            Self::Refused { .. } => "Refused",
            Self::ApiError { .. } => "ApiError",
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_that_passes_by_itself_is_tried_again_like_any_failed_call() {
        for (message, reason) in [
            (
                "is forbidden: cannot set blockOwnerDeletion in this case because cannot find RESTMapping for",
                "ApiError",
            ),
            ("is forbidden: status unknown for quota: devices, resources: pods", "ApiError"),
            ("is forbidden: exceeded quota: devices", "Refused"),
        ] {
            let status = serde_json::from_value(json!({"code": 403, "message": message})).unwrap();
            assert_eq!(Problem::from_api::<Pod>(kube::Error::Api(status)).reason(), reason, "{message}");
        }
    }
}
