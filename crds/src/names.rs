//! The rules for the name of a resource of any kind.

use kube::core::Rule;

/// 55 leaves room for a suffix such as "-gateway" within a Service name's 63 characters.
const IS_SHORT_LABEL: &str = "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$')";

pub fn service_name_rule() -> Rule {
    Rule::new(IS_SHORT_LABEL).message(
        "the name also names a Service: use at most 55 lower-case letters, digits and '-', starting with a letter",
    )
}

pub fn pool_name_rule() -> Rule {
    Rule::new(IS_SHORT_LABEL).message(
        "the name also labels the pool's pods: use at most 55 lower-case letters, digits and '-', starting with a letter",
    )
}

pub fn reserved_suffix_rule() -> Rule {
    Rule::new("!self.metadata.name.endsWith('-engine') && !self.metadata.name.endsWith('-gateway')")
        .message("names that end in -engine or -gateway are reserved for the operator's objects: choose another")
}
