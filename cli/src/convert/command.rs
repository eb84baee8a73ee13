//! Finds vLLM's own arguments in a container, whether they stand in `args`, in `command` or in a shell's script.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use inflight_flags::words_after_serve;
use serde_json::Value;

use super::manifests::{as_text, items, remove};
use super::{Notes, script};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];

pub fn runs_vllm(container: &Value) -> bool {
    let line = command_line(container).join(" ");
    let image = container["image"].as_str().unwrap_or_default().to_lowercase();
    // vLLM's images also run other programs, such as a router or a cache server.
    let runs_entry_point =
        image.contains("vllm") && !image.contains("router") && items(&container["command"]).is_empty();
    runs_entry_point || line.contains("vllm serve") || line.contains("vllm.entrypoints")
}

fn command_line(container: &Value) -> Vec<String> {
    items(&container["command"])
        .iter()
        .chain(items(&container["args"]))
        .filter(|word| !word.is_null())
        .map(as_text)
        .collect()
}

/// The words after `vllm serve`. A variable that a script sets is added to the container's.
pub fn take_words(container: &mut Value, notes: &mut Notes) -> Result<Vec<String>> {
    let line = command_line(container);
    let (command, args) = (remove(container, "command"), remove(container, "args"));
    ensure!(!command.is_string() && !args.is_string(), "its command and args must be lists, with a word to each item");
    if let Some(words) = words_after_serve(&line) {
        return Ok(words);
    }
    if items(&command).is_empty() {
        // The image's entry point is `vllm serve`.
        return Ok(line);
    }
    match from_script_on(&line) {
        [script, rest @ ..] => {
            let has_flags = rest.iter().any(|word| word.starts_with("--"));
            ensure!(
                !has_flags,
                "flags follow its script, where the shell does not pass them on: put them in the script"
            );
            script::take_words(script, container, notes)
        }
        [] => {
            // Only its first word, since the others may hold a key.
            let program = line.first().and_then(|word| word.split_whitespace().next()).unwrap_or_default();
            bail!("its command {program} is not vLLM's own: write it as [vllm, serve, MODEL, ...], a word to each item")
        }
    }
}

/// What follows `sh -c`. It is empty for any other command.
fn from_script_on(line: &[String]) -> &[String] {
    let is_shell = line.first().is_some_and(|program| SHELLS.iter().any(|shell| Path::new(program).ends_with(shell)));
    match line.iter().position(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c')) {
        Some(option) if is_shell => &line[option + 1..],
        _ => &[],
    }
}
