//! The two fields of a request that a shared gateway changes. The client's body is not copied for that, but sent in parts.

use std::ops::Range;

use axum::body::Bytes;

/// Where things are in a body that is a JSON object.
#[derive(Clone)]
pub struct BodyLayout {
    /// Just after the opening brace.
    pub start: usize,
    pub is_empty: bool,
    /// These two are the values as JSON, even if they are null.
    pub model: Option<Range<usize>>,
    pub cache_salt: Option<Range<usize>>,
}

/// Each is a part of the body and what replaces it, in the order of the body.
#[derive(Clone, Default)]
pub struct BodyEdits(Vec<(Range<usize>, Bytes)>);

impl BodyEdits {
    /// The body must name a model.
    pub fn set_model(&mut self, layout: &BodyLayout, model: &str) {
        if let Some(value) = layout.model.clone() {
            self.add(value, serde_json::Value::from(model).to_string());
        }
    }

    /// Engines cache prefixes by salt, so no two teams may have the same. The caller's own still tells its users apart.
    ///
    /// `secret` keeps one who calls an engine directly from working out a team's salt.
    pub fn salt_for_team(&mut self, layout: &BodyLayout, body: &[u8], team: &str, secret: &[u8]) {
        let own_salt = layout.cache_salt.clone().map_or(&b"null"[..], |value| &body[value]);
        let mut hasher = blake3::Hasher::new();
        for part in [secret, team.as_bytes(), own_salt] {
            hasher.update(blake3::hash(part).as_bytes());
        }
        let salt = hasher.finalize().to_hex();
        match layout.cache_salt.clone() {
            Some(value) => self.add(value, format!(r#""{salt}""#)),
            None => {
                let separator = if layout.is_empty { "" } else { "," };
                self.add(layout.start..layout.start, format!(r#""cache_salt":"{salt}"{separator}"#));
            }
        }
    }

    pub fn apply(&self, body: &Bytes) -> Vec<Bytes> {
        let mut parts = Vec::new();
        let mut position = 0;
        for (replaced, replacement) in &self.0 {
            parts.extend([body.slice(position..replaced.start), replacement.clone()]);
            position = replaced.end;
        }
        parts.push(body.slice(position..));
        parts
    }

    fn add(&mut self, replaced: Range<usize>, replacement: String) {
        self.0.push((replaced, replacement.into()));
        self.0.sort_by_key(|(replaced, _)| replaced.start);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::inspect_body;

    fn edited(body: &'static str, team: &str) -> Value {
        let layout = inspect_body(body.as_bytes(), Default::default(), "").layout.expect(body);
        let mut edits = BodyEdits::default();
        edits.set_model(&layout, "v\"2");
        edits.salt_for_team(&layout, body.as_bytes(), team, b"secret");
        let text = String::from_utf8(edits.apply(&body.into()).concat()).unwrap();
        assert_eq!(text.matches("cache_sal").count(), 1, "{text}");
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap()
    }

    #[test]
    fn a_team_has_one_salt_however_the_body_is_written() {
        let salt = edited("{}", "a")["cache_salt"].clone();
        assert!(salt.is_string());
        for body in [
            r#"{"model":"chat","prompt":"model"}"#,
            "\u{feff} {\r\n \"prompt\": \"model\", \"model\" : \"chat\" }\n",
            r#"{"model": "chat", "cache_salt": null, "prompt": "model"}"#,
            r#"{"cache_sal\u0074": null, "prompt": "model", "model": "ch\u0061t"}"#,
        ] {
            let expected = serde_json::json!({"model": "v\"2", "prompt": "model", "cache_salt": salt});
            assert_eq!(edited(body, "a"), expected, "{body}");
        }
    }

    #[test]
    fn salts_differ_by_team_and_by_the_callers_own() {
        let own = r#"{"cache_salt": "s"}"#;
        let salts =
            [("{}", "a"), ("{}", "b"), (own, "a"), (own, "b")].map(|(body, team)| edited(body, team).to_string());
        assert_eq!(std::collections::HashSet::from(salts).len(), 4);
    }
}
