//! The parameters that give a reply its shape: OpenAI's `response_format`, and vLLM's `structured_outputs`.

use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::constraint::{JsonShape, Shape, Whitespace};
use crate::generate::Constraint;
use crate::http::JsonBody;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Structured")]
pub struct StructuredParams {
    response_format: Option<ResponseFormat>,
    structured_outputs: Option<StructuredOutputs>,
    /// The older names of the fields of `structured_outputs`.
    guided_json: Option<Value>,
    guided_regex: Option<String>,
    guided_choice: Option<Vec<String>>,
    guided_grammar: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct ResponseFormat {
    /// `text`, `json_object` or `json_schema`.
    r#type: String,
    json_schema: Option<NamedSchema>,
}

#[derive(Deserialize, JsonSchema)]
struct NamedSchema {
    schema: Option<Value>,
    /// Refuses a schema with a keyword that cannot be enforced.
    #[serde(default, deserialize_with = "lenient::option")]
    strict: Option<bool>,
}

/// Takes one of `json`, `json_object`, `regex`, `choice` and `grammar`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StructuredOutputs {
    /// A schema, or the text of one.
    json: Option<Value>,
    #[serde(default, deserialize_with = "lenient::option")]
    json_object: Option<bool>,
    regex: Option<String>,
    choice: Option<Vec<String>>,
    /// EBNF with a rule `root`, or Lark with a rule `start`.
    grammar: Option<String>,
    /// What may stand between the tokens of JSON.
    whitespace_pattern: Option<String>,
    #[serde(default, deserialize_with = "lenient::option")]
    disable_any_whitespace: Option<bool>,
    /// These two are accepted, and change nothing.
    #[schemars(skip)]
    #[serde(rename = "disable_additional_properties")]
    _disable_additional_properties: Option<IgnoredAny>,
    #[schemars(skip)]
    #[serde(rename = "disable_fallback")]
    _disable_fallback: Option<IgnoredAny>,
    #[schemars(skip)]
    structural_tag: Option<Value>,
}

impl StructuredParams {
    /// `None` if the reply is free. `other` is from elsewhere in the request.
    pub fn constraint(self, other: Option<Constraint>, body: &JsonBody) -> Result<Option<Constraint>, ApiError> {
        let outputs = self.structured_outputs.unwrap_or_default();
        if outputs.structural_tag.is_some() {
            return Err(ApiError::unsupported("structured_outputs.structural_tag"));
        }
        let whitespace = || match &outputs.whitespace_pattern {
            _ if outputs.disable_any_whitespace == Some(true) => Whitespace::None,
            Some(pattern) if pattern.is_empty() => Whitespace::None,
            Some(pattern) => Whitespace::Pattern(pattern.clone()),
            None => Whitespace::Bounded,
        };
        let any_object = || json!({"type": "object"});
        let mut schemas = vec![
            ("structured_outputs.json", outputs.json),
            ("structured_outputs.json_object", (outputs.json_object == Some(true)).then(any_object)),
            ("guided_json", self.guided_json),
        ];
        let mut is_strict = false;
        if let Some(ResponseFormat { r#type, json_schema }) = self.response_format {
            is_strict = json_schema.as_ref().is_some_and(|named| named.strict == Some(true));
            let param = "response_format.json_schema.schema";
            match (&*r#type.to_lowercase(), json_schema.and_then(|named| named.schema)) {
                ("text", _) => {}
                ("json_object", _) => schemas.push(("response_format", Some(any_object()))),
                ("json_schema", None) => return Err(ApiError::invalid(param, format!("{param} is missing"))),
                ("json_schema", schema) => schemas.push((param, schema)),
                _ => {
                    let message = "response_format.type must be text, json_object or json_schema";
                    return Err(ApiError::invalid("response_format.type", message));
                }
            }
        }
        let mut shapes = vec![
            ("structured_outputs.regex", outputs.regex.map(Shape::Regex)),
            ("structured_outputs.choice", outputs.choice.map(Shape::Choice)),
            ("structured_outputs.grammar", outputs.grammar.map(Shape::Grammar)),
            ("guided_regex", self.guided_regex.map(Shape::Regex)),
            ("guided_choice", self.guided_choice.map(Shape::Choice)),
            ("guided_grammar", self.guided_grammar.map(Shape::Grammar)),
        ];
        for (param, schema) in schemas {
            if let Some(schema) = schema {
                let schema = unquoted(param, schema, body)?;
                shapes.push((param, Some(Shape::Json(JsonShape { schema, whitespace: whitespace(), is_strict }))));
            }
        }

        let mut constraint = other;
        for (param, shape) in shapes {
            let Some(shape) = shape else { continue };
            if let Some(Constraint { param: first, .. }) = constraint {
                return Err(ApiError::invalid(first, format!("a reply takes one constraint, not {first} and {param}")));
            }
            constraint = Some(Constraint { param, shape });
        }
        Ok(constraint)
    }
}

/// A schema may come as the text of one.
pub fn unquoted(param: &str, schema: Value, body: &JsonBody) -> Result<Value, ApiError> {
    let Value::String(text) = schema else { return Ok(schema) };
    body.parse_quoted(&text)?.map_err(|error| ApiError::invalid(param, format!("{param} is not valid JSON: {error}")))
}

/// For a dialect that has a parameter of its own for a schema.
pub fn json_constraint(
    param: &'static str,
    schema: Option<Value>,
    is_strict: bool,
    body: &JsonBody,
) -> Result<Constraint, ApiError> {
    let schema = schema.ok_or_else(|| ApiError::invalid(param, format!("{param} is missing")))?;
    let shape = JsonShape { schema: unquoted(param, schema, body)?, whitespace: Whitespace::Bounded, is_strict };
    Ok(Constraint { param, shape: Shape::Json(shape) })
}
