//! Reads a file of Kubernetes objects, and takes them apart without knowing their types.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

const MAX_BYTES: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<Vec<Value>> {
    let source: Box<dyn Read> = if path == Path::new("-") { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    parse(&String::from_utf8(bytes).map_err(|_| anyhow!("it is not in UTF-8: save it so"))?)
}

/// A `List`, as `kubectl get` prints, gives its items.
pub fn parse(text: &str) -> Result<Vec<Value>> {
    // kubectl reads `defaultMode: 0755` so.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        // Without the lines around the error, which may hold a key.
        let hint = if text.contains("{{") { "; a Helm chart must first go through `helm template`" } else { "" };
        anyhow!("{}{hint}", error.without_snippet())
    })?;
    let mut objects = Vec::new();
    for document in documents {
        match document["items"].as_array() {
            Some(items) => objects.extend_from_slice(items),
            None => objects.push(document),
        }
    }
    Ok(objects)
}

/// None, unless it is a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Null if there is no such field.
pub fn remove(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default()
}

/// Takes the first item that matches out of a list.
pub fn remove_item(list: &mut Value, matches: impl Fn(&Value) -> bool) -> Option<Value> {
    let list = list.as_array_mut()?;
    Some(list.remove(list.iter().position(matches)?))
}

/// The list may be missing so far.
pub fn push(list: &mut Value, item: Value) {
    *list = [items(list), &[item]].concat().into();
}

/// Only its own fields: deeper down, as in `emptyDir: {}`, an empty one has a meaning.
pub fn remove_empty_fields(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else { return };
    fields.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    });
}

/// People leave a number or a switch without quotes where Kubernetes wants text.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The value of a container's variable, if the manifest itself has it.
pub fn literal_variable(container: &Value, name: &str) -> Option<String> {
    let variable = items(&container["env"]).iter().rfind(|variable| variable["name"] == name)?;
    (!variable["value"].is_null()).then(|| as_text(&variable["value"]))
}
