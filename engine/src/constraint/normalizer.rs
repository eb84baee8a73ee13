//! Rewrites what Pydantic, zod and other generators put into a schema as keywords that llguidance supports.
//! A rewrite may narrow a schema, but never accepts a document that the original would refuse.

use serde_json::{Map, Value, json};

use super::{one_of, pattern};
use crate::parsers::functions::follow_reference;

const SUPPORTED_FORMATS: [&str; 10] =
    ["date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// llguidance reads a bound's whole part as an `i64`.
const WIDEST_BOUND: f64 = 9e18;
/// What one schema may grow by, where each of a list of keys gets a copy of the values' schema.
const MAX_COPIED_BYTES: usize = 256 << 10;

type Node = Map<String, Value>;

pub struct SchemaNormalizer {
    /// The whole schema as it was given, for resolving a `$ref`.
    root: Value,
    copied_bytes: usize,
}

impl SchemaNormalizer {
    pub fn new(root: &Value) -> Self {
        Self { root: root.clone(), copied_bytes: 0 }
    }

    pub fn normalize(&mut self, node: &mut Node) {
        node.retain(|keyword, value| !has_no_effect(keyword, value));
        if node.get("maxItems").and_then(Value::as_u64).is_some_and(|most| most <= 1) {
            node.shift_remove("uniqueItems");
        }
        one_of::rewrite_as_any_of(node);
        pattern::narrow(node);
        normalize_format(node);
        clamp_bounds(node);
        self.expand_property_names(node);
    }

    /// A dictionary whose keys come from a list becomes an object with those properties.
    fn expand_property_names(&mut self, node: &mut Node) {
        if node.contains_key("properties") || node.contains_key("patternProperties") {
            return;
        }
        let Some(keys) = listed_keys(node, &self.root) else { return };
        let values = node.get("additionalProperties").unwrap_or(&Value::Bool(true));
        self.copied_bytes += keys.len() * values.to_string().len();
        if self.copied_bytes > MAX_COPIED_BYTES {
            return;
        }
        let properties: Node = keys.iter().filter_map(Value::as_str).map(|key| (key.into(), values.clone())).collect();
        node.insert("properties".into(), properties.into());
        node.insert("additionalProperties".into(), false.into());
        node.shift_remove("propertyNames");
    }
}

/// The keys that `propertyNames` allows, if it is no more than an `enum` or a `const`.
fn listed_keys<'a>(node: &'a Node, root: &'a Value) -> Option<&'a [Value]> {
    let mut names = node.get("propertyNames")?;
    if names["$ref"].is_string() && has_only(names, &["$ref"]) {
        names = follow_reference(names, root)?;
    }
    if !has_only(names, &["type", "enum", "const", "title", "description"]) {
        return None;
    }
    match names["enum"].as_array() {
        Some(keys) => Some(keys.as_slice()),
        None => names.get("const").map(std::slice::from_ref),
    }
}

fn has_no_effect(keyword: &str, value: &Value) -> bool {
    match keyword {
        "const" => false,
        "uniqueItems" if *value == false => true,
        "properties" if *value == json!([]) => true,
        "propertyNames" if [json!(true), json!({}), json!({"type": "string"})].contains(value) => true,
        _ => value.is_null(),
    }
}

fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    schema.as_object().is_some_and(|node| node.keys().all(|keyword| keywords.contains(&keyword.as_str())))
}

/// Drops a format that llguidance does not know, as a validator would ignore it. `uuid4` and its kin become a pattern.
fn normalize_format(node: &mut Node) {
    let Some(format) = node.get("format").and_then(Value::as_str) else { return };
    if SUPPORTED_FORMATS.contains(&format) {
        return;
    }
    if let Some(version @ ("1" | "3" | "4" | "5" | "6" | "7" | "8")) = format.strip_prefix("uuid") {
        let pattern = format!("^H{{8}}-H{{4}}-{version}H{{3}}-[89ab]H{{3}}-H{{12}}$").replace('H', "[0-9a-f]");
        node.entry("pattern").or_insert(pattern.into());
    }
    node.shift_remove("format");
}

fn clamp_bounds(node: &mut Node) {
    let signs = [("minimum", -1.0), ("exclusiveMinimum", -1.0), ("maximum", 1.0), ("exclusiveMaximum", 1.0)];
    for (keyword, sign) in signs {
        if let Some(bound) = node.get_mut(keyword)
            && bound.as_f64().is_some_and(|bound| sign * bound > WIDEST_BOUND)
        {
            *bound = (sign * WIDEST_BOUND).into();
        }
    }
}
