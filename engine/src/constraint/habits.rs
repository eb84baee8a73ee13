//! What Pydantic, zod and other generators put into a schema, said again in words that llguidance takes.
//! No change lets a document through that the schema would not.

use serde_json::{Map, Value, json};

const FORMATS: [&str; 10] =
    ["date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// llguidance reads a bound's whole part as an `i64`.
const WIDEST_BOUND: f64 = 9e18;
/// What one schema may grow by, where each of a list of keys gets a copy of the values' schema.
const MAX_COPIED_BYTES: usize = 256 << 10;

type Node = Map<String, Value>;

pub struct Habits {
    /// As it was given, for following a `$ref`.
    schema: Value,
    copied_bytes: usize,
}

impl Habits {
    pub fn of(schema: &Value) -> Self {
        Self { schema: schema.clone(), copied_bytes: 0 }
    }

    pub fn restate(&mut self, node: &mut Node) {
        node.retain(|keyword, value| !says_nothing(keyword, value));
        // Alternatives with a discriminator exclude each other, which llguidance cannot see through a $ref.
        if node.contains_key("discriminator") && !node.contains_key("anyOf") {
            node.shift_remove("oneOf").map(|alternatives| node.insert("anyOf".into(), alternatives));
        }
        restate_format(node);
        narrow_bounds(node);
        self.list_keys(node);
    }

    /// A dictionary whose keys come from a list is an object with those properties.
    fn list_keys(&mut self, node: &mut Node) -> Option<()> {
        let mut names = node.get("propertyNames")?;
        if let Some(target) = names["$ref"].as_str().filter(|_| has_only(names, &["$ref"])) {
            names = self.schema.pointer(target.strip_prefix('#')?)?;
        }
        let is_plain = !node.contains_key("properties") && !node.contains_key("patternProperties");
        let listed = names["enum"].as_array().map(Vec::as_slice).or(names.get("const").map(std::slice::from_ref));
        let keys =
            listed.filter(|_| is_plain && has_only(names, &["type", "enum", "const", "title", "description"]))?;
        let values = node.get("additionalProperties").unwrap_or(&Value::Bool(true));
        self.copied_bytes += keys.len() * values.to_string().len();
        if self.copied_bytes > MAX_COPIED_BYTES {
            return None;
        }
        let properties: Node = keys.iter().filter_map(|key| Some((key.as_str()?.into(), values.clone()))).collect();
        node.extend([("properties".into(), properties.into()), ("additionalProperties".into(), false.into())]);
        node.shift_remove("propertyNames").map(drop)
    }
}

fn says_nothing(keyword: &str, value: &Value) -> bool {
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

/// A format that a validator does not know is a note to it.
fn restate_format(node: &mut Node) {
    let Some(format) = node.get("format").and_then(Value::as_str).filter(|it| !FORMATS.contains(it)) else { return };
    if let Some(version @ ("1" | "3" | "4" | "5" | "6" | "7" | "8")) = format.strip_prefix("uuid") {
        let pattern = format!("^H{{8}}-H{{4}}-{version}H{{3}}-[89ab]H{{3}}-H{{12}}$").replace('H', "[0-9a-f]");
        node.entry("pattern").or_insert(pattern.into());
    }
    node.shift_remove("format");
}

fn narrow_bounds(node: &mut Node) {
    for (keyword, sign) in [("minimum", -1.0), ("exclusiveMinimum", -1.0), ("maximum", 1.0), ("exclusiveMaximum", 1.0)]
    {
        if let Some(bound) = node.get_mut(keyword).filter(|it| it.as_f64().is_some_and(|it| sign * it > WIDEST_BOUND)) {
            *bound = (sign * WIDEST_BOUND).into();
        }
    }
}
