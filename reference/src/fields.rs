//! A resource's page, from the schema in its CustomResourceDefinition.

use serde_json::Value;

use crate::page::{Page, code_list};

pub fn check_fields(introduction: &str, definition: &Value) {
    let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
    let root = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let mut page = Page::new(&format!("{kind}'s fields"), introduction);

    let spec = fields_of(&root["properties"]["spec"], "");
    let rows = spec.iter().map(|field| [field.name(), field.type_name(), field.default(), field.description()]);
    page.heading(2, "`spec`");
    page.paragraph("A field is required only where the object that holds it is given.");
    page.table(["Field", "Type", "Default", "Meaning"], &Vec::from_iter(rows));

    let status = fields_of(&root["properties"]["status"], "");
    let rows = status.iter().map(|field| [field.name(), field.type_name(), field.description()]);
    page.heading(2, "`status`");
    page.table(["Field", "Type", "Meaning"], &Vec::from_iter(rows));
    page.check(&kind.to_lowercase());
}

/// Each field, followed by those within it. Kubernetes' own types have no descriptions there, and are not opened.
fn fields_of<'a>(schema: &'a Value, prefix: &str) -> Vec<Field<'a>> {
    let Some(properties) = schema["properties"].as_object() else { return Vec::new() };
    if properties.values().all(|child| child["description"].is_null()) {
        return Vec::new();
    }
    let mut fields = Vec::new();
    for (name, child) in properties {
        let path = format!("{prefix}{name}");
        let within = match child.get("items") {
            Some(item) => fields_of(item, &format!("{path}[].")),
            None => fields_of(child, &format!("{path}.")),
        };
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        fields.push(Field { path, schema: child, is_required });
        fields.extend(within);
    }
    fields
}

struct Field<'a> {
    path: String,
    schema: &'a Value,
    is_required: bool,
}

impl Field<'_> {
    fn name(&self) -> String {
        format!("`{}`", self.path)
    }

    fn type_name(&self) -> String {
        if let Some(choices) = self.schema["enum"].as_array() {
            return code_list(choices.iter().filter_map(Value::as_str));
        }
        if let (Some(least), Some(most)) = (self.schema["minimum"].as_f64(), self.schema["maximum"].as_f64()) {
            return format!("{least} to {most}");
        }
        self.schema["type"].as_str().unwrap().replace("array", "list")
    }

    fn default(&self) -> String {
        match &self.schema["default"] {
            _ if self.is_required => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            Value::String(text) => format!("`{text}`"),
            value => format!("`{value}`"),
        }
    }

    fn description(&self) -> String {
        self.schema["description"].as_str().expect("a test in crds demands one").into()
    }
}
