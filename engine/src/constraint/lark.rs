/// Lark reads a string as JSON does, but for DEL.
pub fn literal(text: &str) -> String {
    serde_json::json!(text).to_string().replace('\x7f', r"\u007f")
}
