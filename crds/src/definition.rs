//! The CustomResourceDefinitions that are generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::{CustomResourceExt, core::ApiResource};
use serde_json::json;

use crate::{engine_pool::EnginePool, inference_gateway::InferenceGateway, quantities, spec::InferenceDeployment};

/// Names the kind for untyped access, which also reaches a resource whose spec does not parse.
pub fn api_resource() -> ApiResource {
    InferenceDeployment::api_resource()
}

/// The same for an InferenceGateway.
pub fn gateway_api_resource() -> ApiResource {
    InferenceGateway::api_resource()
}

/// The same for an EnginePool.
pub fn pool_api_resource() -> ApiResource {
    EnginePool::api_resource()
}

/// The CustomResourceDefinition of InferenceDeployment.
pub fn definition() -> CustomResourceDefinition {
    for_install(InferenceDeployment::crd())
}

/// The CustomResourceDefinition of InferenceGateway.
pub fn gateway_definition() -> CustomResourceDefinition {
    with_optional_spec(for_install(InferenceGateway::crd()))
}

/// The CustomResourceDefinition of EnginePool.
pub fn pool_definition() -> CustomResourceDefinition {
    with_optional_spec(for_install(EnginePool::crd()))
}

/// Every field has a default, so a manifest may leave out the whole spec.
fn with_optional_spec(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in roots(&mut definition) {
        if let Some(spec) = root.properties.as_mut().and_then(|fields| fields.get_mut("spec")) {
            spec.default = Some(JSON(json!({})));
        }
    }
    definition
}

fn for_install(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    for root in roots(&mut definition) {
        drop_upstream_descriptions(root, &[]);
        allow_fractional_quantities(root);
        default_the_status(root);
    }
    definition
}

fn roots(definition: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    definition.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// Whether a path leads into one of Kubernetes' own types, such as a Volume.
fn is_upstream(path: &[&str]) -> bool {
    matches!(
        path,
        ["spec", "engine" | "pod", _, _, ..]
            | ["spec", "gateway", "affinity" | "resources" | "tolerations", _, ..]
            | ["spec", "affinity" | "imagePullSecrets" | "resources" | "tolerations", _, ..]
            | ["status", "conditions", _, ..]
    )
}

/// `kubectl apply` copies a whole object into an annotation of at most 256 KiB, and these would take most of that.
fn drop_upstream_descriptions(schema: &mut JSONSchemaProps, path: &[&str]) {
    if is_upstream(path) {
        schema.description = None;
    }
    for (name, child) in children(schema) {
        drop_upstream_descriptions(child, &[path, &[name]].concat());
    }
}

fn allow_fractional_quantities(schema: &mut JSONSchemaProps) {
    for (name, property) in schema.properties.iter_mut().flatten() {
        if (name == "limits" || name == "requests")
            && let Some(JSONSchemaPropsOrBool::Schema(amount)) = &mut property.additional_properties
        {
            **amount = quantities::schema();
        }
    }
    for (_, child) in children(schema) {
        allow_fractional_quantities(child);
    }
}

/// kstatus, which Helm and Flux wait with, takes a resource that has no status as finished.
fn default_the_status(root: &mut JSONSchemaProps) {
    if let Some(status) = root.properties.as_mut().and_then(|fields| fields.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": 0, "summary": "Pending"})));
    }
}

/// Each with its name. The items of a list and the values of a map have `*`.
fn children(schema: &mut JSONSchemaProps) -> Vec<(&str, &mut JSONSchemaProps)> {
    let mut children = Vec::from_iter(schema.properties.iter_mut().flatten().map(|(name, child)| (&**name, child)));
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        children.push(("*", item));
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        children.push(("*", value));
    }
    children
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_described(schema: &mut JSONSchemaProps, path: &[&str]) {
        for (name, child) in children(schema) {
            let path = [path, &[name]].concat();
            if !is_upstream(&path) {
                assert!(name == "*" || child.description.is_some(), "{} needs a doc comment", path.join("."));
                assert_described(child, &path);
            }
        }
    }

    #[test]
    fn each_field_of_our_own_has_a_description() {
        for mut definition in [definition(), gateway_definition(), pool_definition()] {
            for root in roots(&mut definition) {
                assert_described(root, &[]);
            }
        }
    }
}
