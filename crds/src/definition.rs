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
    // Its own fields end at `spec.pod.volumes`, three steps from the root.
    for_install(InferenceDeployment::crd(), |path| path.len() > 3)
}

/// The CustomResourceDefinition of InferenceGateway.
pub fn gateway_definition() -> CustomResourceDefinition {
    let is_upstream = |path: &[&str]| matches!(path, [_, "affinity" | "resources" | "tolerations", _, ..]);
    with_optional_spec(for_install(InferenceGateway::crd(), is_upstream))
}

/// The CustomResourceDefinition of EnginePool.
pub fn pool_definition() -> CustomResourceDefinition {
    with_optional_spec(for_install(EnginePool::crd(), |path| matches!(path, ["spec", _, _, _, ..])))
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

/// It leaves out the descriptions of Kubernetes' own types, which `is_upstream` knows by their path: `kubectl apply`
/// copies a whole object into an annotation of at most 256 KiB, and they would take most of that.
fn for_install(mut definition: CustomResourceDefinition, is_upstream: fn(&[&str]) -> bool) -> CustomResourceDefinition {
    for root in roots(&mut definition) {
        drop_upstream_descriptions(root, &[], is_upstream);
        allow_fractional_quantities(root);
        default_the_status(root);
    }
    definition
}

fn roots(definition: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    definition.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn drop_upstream_descriptions(schema: &mut JSONSchemaProps, path: &[&str], is_upstream: fn(&[&str]) -> bool) {
    if is_upstream(path) {
        schema.description = None;
    }
    for (name, child) in children(schema) {
        drop_upstream_descriptions(child, &[path, &[name]].concat(), is_upstream);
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
