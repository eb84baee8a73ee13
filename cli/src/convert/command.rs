//! Finds vLLM's own arguments in a container, whether they stand in `args`, in `command` or in a shell's script.

use anyhow::{Context, Result, bail, ensure};
use inflight_flags::words_after_serve;
use serde_json::{Value, json};

use super::Notes;
use super::manifests::{as_text, items, literal_variable, push, remove, remove_item};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
const SEPARATORS: [&str; 5] = ["&&", "||", ";", "|", "&"];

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

/// The words after `vllm serve`. A variable that a script sets for vLLM is added to the container's.
pub fn take_words(container: &mut Value, notes: &mut Notes) -> Result<Vec<String>> {
    let line = command_line(container);
    let has_own_command = !items(&remove(container, "command")).is_empty();
    remove(container, "args");
    if let Some(words) = words_after_serve(&line) {
        return Ok(words);
    }
    if !has_own_command {
        // The image's entry point is `vllm serve`.
        return Ok(line);
    }
    let Some(script) = script_of(&line) else {
        // Only its first word, since the others may hold a key.
        let program = line.first().and_then(|word| word.split_whitespace().next()).unwrap_or_default();
        bail!("its command {program} is not vLLM's own: write it as [vllm, serve, MODEL, ...], a word to each item");
    };

    let mut found = None;
    for command in split_script(script)? {
        let mut words = command.iter().skip_while(|word| matches!(word.as_str(), "exec" | "export")).peekable();
        while let Some((name, value)) = words.peek().and_then(|word| assignment(word)) {
            set_variable(container, name, value)?;
            words.next();
        }
        let words: Vec<String> = words.skip_while(|word| *word == "exec").cloned().collect();
        match (words_after_serve(&words), words.first().map(String::as_str)) {
            (Some(words), _) if found.is_none() => found = Some(words),
            (_, None | Some("set")) => {}
            // Only its name, since its arguments may hold a key.
            (_, Some(program)) => notes.not_carried.push(format!(
                "The script's command `{program} ...`. Do its work in an image, or in pod.initContainers"
            )),
        }
    }
    let words = found.context("its script has no command that begins with `vllm serve`")?;
    let mut arguments = Vec::new();
    for word in words.iter().take_while(|word| !is_redirection(word)) {
        let word = with_kubernetes_variables(word, container)?;
        // The shell would make several words of a variable that holds flags.
        let name = word.strip_prefix("$(").and_then(|rest| rest.strip_suffix(')'));
        match name.and_then(|name| literal_variable(container, name)) {
            Some(value) if value.is_empty() || value.starts_with("--") => {
                arguments.extend(value.split_whitespace().map(str::to_owned));
            }
            _ => arguments.push(word),
        }
    }
    Ok(arguments)
}

fn set_variable(container: &mut Value, name: &str, value: &str) -> Result<()> {
    let (value, itself) = (with_kubernetes_variables(value, container)?, format!("$({name})"));
    if value == itself {
        return Ok(());
    }
    ensure!(!value.contains(&itself), "its script adds to {name}: put the whole value in env");
    remove_item(&mut container["env"], |variable| variable["name"] == name);
    push(&mut container["env"], json!({"name": name, "value": value}));
    Ok(())
}

fn script_of(line: &[String]) -> Option<&str> {
    let (program, arguments) = line.split_first()?;
    if !SHELLS.contains(&program.rsplit('/').next()?) {
        return None;
    }
    let option =
        arguments.iter().position(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'))?;
    arguments.get(option + 1).map(String::as_str)
}

/// Each command's words.
fn split_script(script: &str) -> Result<Vec<Vec<String>>> {
    let mut commands = Vec::new();
    let mut unfinished = String::new();
    for line in script.replace("\r\n", "\n").replace("\\\n", " ").lines() {
        unfinished += line;
        // A quoted word may go on in the next line.
        let Some(words) = shlex::split(&unfinished) else {
            unfinished.push('\n');
            continue;
        };
        unfinished.clear();
        let mut command = Vec::new();
        for word in words {
            let last_word = if SEPARATORS.contains(&word.as_str()) { Some("") } else { word.strip_suffix(';') };
            let Some(last_word) = last_word else {
                command.push(word);
                continue;
            };
            if !last_word.is_empty() {
                command.push(last_word.to_owned());
            }
            commands.push(std::mem::take(&mut command));
        }
        commands.push(command);
    }
    if !unfinished.is_empty() {
        bail!("its script has a quote that is never closed");
    }
    Ok(commands)
}

fn is_redirection(word: &str) -> bool {
    [">", "1>", "2>", "&>"].iter().any(|start| word.starts_with(start))
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_character))
}

/// There will be no shell, so `$NAME` and `${NAME}` become `$(NAME)`.
fn with_kubernetes_variables(word: &str, container: &Value) -> Result<String> {
    let mut parts = word.split('$');
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (start, closing) = match part.chars().next() {
            Some('{') => (&part[1..], "}"),
            Some('(') => (&part[1..], ")"),
            _ => (part, ""),
        };
        let (name, rest) = start.split_at(start.find(|character| !is_name_character(character)).unwrap_or(start.len()));
        let is_upper_case = !name.is_empty() && name == name.to_uppercase();
        let is_in_env = items(&container["env"]).iter().any(|variable| variable["name"] == name);
        let is_defined = is_in_env || is_upper_case && !items(&container["envFrom"]).is_empty();
        match rest.strip_prefix(closing) {
            Some(rest) if is_defined => result += &format!("$({name}){rest}"),
            // Most likely it stood in single quotes.
            _ if closing.is_empty() && !is_upper_case => result += &format!("${part}"),
            _ => bail!(
                "its script has the shell work out a value from {name}, which env does not give: write the value itself"
            ),
        }
    }
    Ok(result)
}
