//! A JSON schema on its way to llguidance, and the search for the part of it that was refused.

use serde_json::{Map, Value, json};

use super::habits::Habits;

/// Room for pretty printing. Without a bound, a small model may never write anything but whitespace again.
const BOUNDED_WHITESPACE: &str = r"\x20|\n[\x20\t]{0,20}";

/// llguidance's work grows with the square of each of these, and it cannot be interrupted.
const MAX_PATTERN_BYTES: usize = 2048;
pub const MAX_PROPERTIES: usize = 1000;

/// The keywords that hold schemas: by name, and alone or in a list.
const NAMING: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const HOLDING: [&str; 7] =
    ["items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf"];

pub enum Whitespace {
    Bounded,
    None,
    Pattern(String),
}

pub fn prepare(mut schema: Value, whitespace: &Whitespace) -> Result<Value, String> {
    if schema == true {
        schema = json!({});
    }
    let (mut is_composed, mut problem, has_id) = (false, None, schema.get("$id").is_some());
    let mut habits = Habits::of(&schema);
    visit(&mut schema, "#", &mut |pointer, node| {
        habits.restate(node);
        problem = problem.take().or_else(|| Some(format!("at {pointer}: {}", objection(node, has_id)?)));
        // One schema in an allOf is how generators put a description beside a $ref.
        let joins = node.get("allOf").and_then(Value::as_array).is_some_and(|all| all.len() > 1);
        let has = |keywords: &[&str]| keywords.iter().any(|keyword| node.contains_key(*keyword));
        let borrowed = ["allOf", "anyOf", "$ref"].into_iter().filter(|keyword| has(&[keyword])).count();
        let is_shaped = has(&["properties", "required", "items", "minProperties"]);
        is_composed |= joins || has(&["oneOf"]) || borrowed + usize::from(is_shaped) > 1;
    });
    problem.map_or(Ok(()), Err)?;
    // Left open, an object invites a model to make up properties without end. Closing it only narrows the schema,
    // unless several schemas speak of one object.
    if !is_composed {
        visit(&mut schema, "#", &mut |_, node| close(node));
    }
    let options = match whitespace {
        Whitespace::Bounded => json!({"whitespace_pattern": BOUNDED_WHITESPACE}),
        Whitespace::None => json!({"whitespace_flexible": false}),
        Whitespace::Pattern(pattern) if pattern.len() > MAX_PATTERN_BYTES => {
            return Err(format!("whitespace_pattern has more than {MAX_PATTERN_BYTES} bytes"));
        }
        Whitespace::Pattern(pattern) => json!({"whitespace_pattern": pattern}),
    };
    schema.as_object_mut().ok_or("a schema must be a JSON object")?.insert("x-guidance".into(), options);
    Ok(schema)
}

fn objection(node: &Map<String, Value>, has_id: bool) -> Option<String> {
    if let Some(target) = node.get("$ref").and_then(Value::as_str).filter(|it| !it.starts_with('#') && !has_id) {
        return Some(format!("$ref leads to {target:.200}, and nothing outside the schema is fetched"));
    }
    let names = |keyword| node.get(keyword).and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let mut patterns =
        names("patternProperties").map(String::as_str).chain(node.get("pattern").and_then(Value::as_str));
    let required = node.get("required").and_then(Value::as_array).map_or(0, Vec::len);
    if patterns.any(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
        return Some(format!("a pattern is too large: it takes {MAX_PATTERN_BYTES} bytes"));
    }
    (names("properties").count().max(required) > MAX_PROPERTIES)
        .then(|| format!("an object is too large: it takes {MAX_PROPERTIES} properties"))
}

fn close(node: &mut Map<String, Value>) {
    let Some(properties) = node.get("properties").and_then(Value::as_object).filter(|it| !it.is_empty()) else {
        return;
    };
    let mut required = node.get("required").and_then(Value::as_array).into_iter().flatten();
    let names_all = required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
    if names_all && !node.contains_key("patternProperties") && !node.contains_key("minProperties") {
        node.entry("additionalProperties").or_insert(false.into());
    }
}

/// Each schema within `schema` by its JSON pointer, with those within itself made to allow anything.
pub fn parts_alone(mut schema: Value) -> Vec<(String, Value)> {
    let mut parts = Vec::new();
    visit(&mut schema, "#", &mut |pointer, node| {
        let mut alone = node.clone();
        alone.retain(|keyword, _| keyword != "$ref" && keyword != "oneOf");
        children(&mut alone).filter(|(_, child)| child.is_object()).for_each(|(_, child)| *child = true.into());
        parts.push((pointer.to_owned(), alone.into()));
        // What is wrong with a oneOf lies between its alternatives.
        if let Some(alternatives) = node.get("oneOf").and_then(Value::as_array) {
            let unlinked = |it: &Value| if it.to_string().contains("\"$ref\"") { true.into() } else { it.clone() };
            parts.push((pointer.to_owned(), json!({"oneOf": Vec::from_iter(alternatives.iter().map(unlinked))})));
        }
    });
    parts
}

fn visit(schema: &mut Value, pointer: &str, each: &mut impl FnMut(&str, &mut Map<String, Value>)) {
    let Some(node) = schema.as_object_mut() else { return };
    each(pointer, node);
    children(node).for_each(|(path, child)| visit(child, &format!("{pointer}/{path}"), each));
}

fn children(node: &mut Map<String, Value>) -> impl Iterator<Item = (String, &mut Value)> {
    node.iter_mut().flat_map(|(keyword, value)| {
        let (names, holds) = (NAMING.contains(&keyword.as_str()), HOLDING.contains(&keyword.as_str()));
        match (value, names, holds) {
            (Value::Object(named), true, _) => {
                named.iter_mut().map(|(name, it)| (format!("{keyword}/{name}"), it)).collect()
            }
            (Value::Array(listed), _, true) => {
                (0..).zip(listed).map(|(at, it)| (format!("{keyword}/{at}"), it)).collect()
            }
            (single, _, true) => vec![(keyword.clone(), single)],
            _ => Vec::new(),
        }
    })
}
