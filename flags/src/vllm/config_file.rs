//! `--config FILE`: flags and their values in YAML.

use serde_json::{Map, Value};

use super::known::{Arity, KnownFlags};
use super::words::{self, CommandLine};

const FLAG: &str = "--config";
/// YAML would make `false` of `no` and `1.1` of `1.10`, so for these it must have read text.
const TEXT_FLAGS: [&str; 7] =
    ["--api-key", "--hf-token", "--model", "--revision", "--served-model-name", "--tokenizer", "--tokenizer-revision"];

/// Puts the file's settings in place of the flag. What the command line itself sets wins.
pub fn expand<'a>(line: &mut CommandLine<'a>, known: &'a KnownFlags) {
    let settings: Vec<_> = line.settings.extract_if(.., |setting| setting.flag.name == FLAG).collect();
    let path = match &settings[..] {
        [] => return,
        [setting] => &setting.values[0],
        // Leaving one out could leave out the API key.
        _ => return line.problems.push(format!("{FLAG} may be given only once")),
    };
    let mut file = match read(path).and_then(|fields| to_words(fields, known)) {
        Ok(words) => words::read(words, known),
        Err(cause) => return line.problems.push(format!("cannot read {FLAG} {path}: {cause}")),
    };
    if file.settings.iter().any(|setting| setting.flag.name == FLAG) {
        file.problems.push("one config file cannot name another".into());
    }
    line.problems.extend(file.problems.iter().map(|problem| format!("in {path}: {problem}")));

    let is_overridden = |name: &str| {
        let names_model = name == "--model" && !line.positionals.is_empty();
        names_model || line.settings.iter().any(|own| own.flag.name == name && own.keys.is_empty())
    };
    file.settings.retain(|setting| !is_overridden(&setting.flag.name));
    line.settings.splice(..0, file.settings);
}

fn read(path: &str) -> Result<Map<String, Value>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    // Without the lines around the error, which may hold a key.
    let fields: Option<_> = serde_saphyr::from_str(&text).map_err(|error| error.without_snippet().to_string())?;
    Ok(fields.unwrap_or_default())
}

fn to_words(fields: Map<String, Value>, known: &KnownFlags) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    for (key, value) in fields {
        let name = format!("--{}", key.trim_start_matches('-'));
        let flag = known.find(&name).ok().map(|named| named.flag);
        if let Some(flag) = flag {
            check_text(&flag.name, &value)?;
        }
        let takes_many = flag.is_some_and(|flag| flag.arity == Arity::Many);
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) if takes_many => {
                words.push(name);
                words.extend(items.into_iter().map(to_text));
            }
            value => words.push(format!("{name}={}", to_text(value))),
        }
    }
    Ok(words)
}

fn check_text(name: &str, value: &Value) -> Result<(), String> {
    let items = match value {
        Value::Null => &[],
        Value::Array(items) => &items[..],
        single => std::slice::from_ref(single),
    };
    if name == "--api-key" && items.is_empty() {
        return Err(format!("{name} is empty, which would leave the server open; give a key, or remove the line"));
    }
    if TEXT_FLAGS.contains(&name) && !items.iter().all(Value::is_string) {
        return Err(format!("YAML does not read the value of {name} as text; put it in quotes"));
    }
    Ok(())
}

fn to_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
