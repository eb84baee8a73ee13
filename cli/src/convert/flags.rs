//! Moves the flags that have a field of their own into the spec, and asks the engine's own parser about the rest.

use anyhow::{Context, Result};
use inflight_crds::PORT;
use inflight_flags::{Translation, locate_serve_flags, translate_serve};
use serde_json::Value;

use super::Notes;
use super::manifests::{items, literal_variable};

/// Returns a sentence for each flag that Inflight's engine would ignore.
pub fn convert(mut words: Vec<String>, container: &Value, spec: &mut Value, notes: &mut Notes) -> Result<Vec<String>> {
    let positional = take_positional(&mut words);
    let has_config = values_of(&words, "--config").is_some();
    let model = take_flag(&mut words, "--model");
    let model = positional.or(model).context(if has_config {
        "its model is named in the file of --config, which is not here: add it to the command"
    } else {
        "its command names no model"
    })?;
    spec["model"]["name"] = expand(&model, container)
        .with_context(|| {
            format!("the model {model} is from a variable whose value is not in the manifest: write its name")
        })?
        .into();

    // A value that only the pod knows stays a flag, where `$(NAME)` still expands. So do several served names.
    for (flag, field) in [("--revision", "revision"), ("--served-model-name", "servedName")] {
        if let Some([value]) = values_of(&words, flag).as_deref()
            && let Some(value) = expand(value, container)
        {
            take_flag(&mut words, flag);
            spec["model"][field] = value.into();
        }
    }
    take_flag(&mut words, "--host");
    if let Some(port) = take_flag(&mut words, "--port").filter(|port| *port != PORT.to_string()) {
        notes.changed.push(format!("The pods listen on {PORT}, and not on {port}"));
    }
    if let Some(seconds) = values_of(&words, "--shutdown-timeout").and_then(|values| values[0].parse::<u32>().ok()) {
        take_flag(&mut words, "--shutdown-timeout");
        spec["drainTimeoutSeconds"] = seconds.into();
    }
    if values_of(&words, "--api-key").is_some() {
        notes.changed.push(
            "--api-key is kept. Move it to apiKeySecretRef, or a caller without the key can still wake a pod".into(),
        );
    }
    check_files(&words, container, notes);
    let ignored = check_with_engine(&words, container, notes)?;
    spec["engine"]["args"] = words.into();
    Ok(ignored)
}

/// The last values of a flag, which are the ones that count.
fn values_of(words: &[String], name: &str) -> Option<Vec<String>> {
    locate_serve_flags(words).into_iter().rfind(|flag| flag.name.as_deref() == Some(name)).map(|flag| flag.values)
}

/// Removes a flag wherever it stands, and returns the value that counted.
fn take_flag(words: &mut Vec<String>, name: &str) -> Option<String> {
    let value = values_of(words, name)?.swap_remove(0);
    for flag in locate_serve_flags(words).into_iter().rev().filter(|flag| flag.name.as_deref() == Some(name)) {
        words.drain(flag.words);
    }
    Some(value)
}

/// Removes the first word that belongs to no flag.
fn take_positional(words: &mut Vec<String>) -> Option<String> {
    let positional = locate_serve_flags(words).into_iter().find(|flag| flag.name.is_none())?;
    Some(words.remove(positional.words.start))
}

/// Replaces each `$(NAME)`. `None` if the manifest lacks a value.
fn expand(word: &str, container: &Value) -> Option<String> {
    let mut parts = word.split("$(");
    let mut result = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = part.split_once(')')?;
        result += &(literal_variable(container, name).filter(|value| !value.contains("$("))? + rest);
    }
    Some(result)
}

/// A template that is on no volume must be one of the examples in vLLM's image.
fn check_files(words: &[String], container: &Value, notes: &mut Notes) {
    let Some(path) = values_of(words, "--chat-template").and_then(|values| expand(&values[0], container)) else {
        return;
    };
    let mut mount_paths = items(&container["volumeMounts"]).iter().filter_map(|mount| mount["mountPath"].as_str());
    if !path.contains('{') && !mount_paths.any(|mount_path| std::path::Path::new(&path).starts_with(mount_path)) {
        notes.needs_vllm.push(format!(
            "--chat-template {path} is a file of vLLM's image; mount it from a ConfigMap, or do without"
        ));
    }
}

fn check_with_engine(words: &[String], container: &Value, notes: &mut Notes) -> Result<Vec<String>> {
    let mut words: Vec<String> =
        words.iter().map(|word| expand(word, container).unwrap_or_else(|| word.clone())).collect();
    for flag in locate_serve_flags(&words).into_iter().rev() {
        let name = flag.name.with_context(|| {
            // The word itself may be a key.
            let before = words[..flag.words.start].iter().rfind(|word| word.starts_with("--"));
            let before = before.and_then(|flag| flag.split('=').next()).unwrap_or("the model");
            format!("a word after {before} belongs to no flag. If it is a variable that holds flags, write them out")
        })?;
        // The engine would read a --config from this machine, where it does not lie.
        if name == "--config" || flag.values.iter().any(|value| value.contains("$(")) {
            words.drain(flag.words);
            if !matches!(name.as_str(), "--api-key" | "--hf-token") {
                notes.changed.push(format!("{name} was not checked, since only the pod will know what it says"));
            }
        }
    }
    let Translation { ignored, refused, .. } = translate_serve(words);
    notes.needs_vllm.extend(refused);
    Ok(ignored)
}
