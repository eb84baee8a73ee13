//! `--flag.a.b 1 --flag.c x` is another way to write `--flag '{"a": {"b": 1}, "c": "x"}'`.

use serde_json::{Map, Value};

use super::words::Setting;

/// As deep as serde_json reads.
const MAX_KEYS: usize = 128;

/// The settings with keys become one for each flag. They add to an object that the flag was given whole before.
pub fn merge(settings: Vec<Setting>) -> Vec<Setting> {
    let mut merged: Vec<Setting> = Vec::new();
    for setting in settings {
        if setting.keys.is_empty() {
            merged.push(setting);
            continue;
        }
        let mut object = Value::Null;
        if let Some(index) = merged.iter().rposition(|earlier| earlier.flag.name == setting.flag.name)
            && let Ok(earlier @ Value::Object(_)) = merged[index].values[0].parse()
        {
            object = earlier;
            merged.remove(index);
        }
        set(&mut object, &setting.keys, &setting.values[0]);
        merged.push(Setting { flag: setting.flag, keys: Vec::new(), values: vec![object.to_string()] });
    }
    merged
}

/// A last key that ends in `+` appends to a list.
fn set(object: &mut Value, keys: &[String], text: &str) {
    let mut place = object;
    for key in keys.iter().take(MAX_KEYS) {
        if !place.is_object() {
            *place = Map::new().into();
        }
        place = &mut place[key.trim_end_matches('+')];
    }
    if keys.last().is_some_and(|key| key.ends_with('+')) {
        let mut list = place.as_array().cloned().unwrap_or_default();
        list.extend(text.split(',').map(json_or_text));
        *place = list.into();
    } else {
        *place = json_or_text(text);
    }
}

fn json_or_text(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}
