//! Reads the plain shell scripts that manifests start vLLM with. One that decides or computes anything is refused.

use anyhow::{Context, Result, bail, ensure};
use inflight_flags::words_after_serve;
use serde_json::{Value, json};

use super::Notes;
use super::manifests::{items, literal_variable, push, remove_item};

const SEPARATORS: [&str; 5] = ["&&", "||", ";", "|", "&"];
const CONDITIONS: [&str; 6] = ["if", "case", "for", "[", "[[", "test"];
const BROKEN_LINE: &str = "a command in its script breaks off: end each of its lines with a backslash, and put no space or comment after that";

/// The words after `vllm serve`, with variables as Kubernetes writes them.
pub fn take_words(script: &str, container: &mut Value, notes: &mut Notes) -> Result<Vec<String>> {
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
            (_, Some(word)) if word.starts_with("--") => bail!(BROKEN_LINE),
            (_, Some(word)) if CONDITIONS.contains(&word) && found.is_none() => {
                bail!("its script has `{word}`, so its flags are not known until it runs: write them out")
            }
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

/// Each command's words.
fn split_script(script: &str) -> Result<Vec<Vec<String>>> {
    let mut commands = Vec::new();
    let mut unfinished = String::new();
    for line in script.lines() {
        unfinished += line;
        // After a backslash or within quotes, it goes on in the next line.
        let Some(words) = shlex::split(&unfinished) else {
            unfinished.push('\n');
            continue;
        };
        unfinished.clear();
        let mut command = Vec::new();
        // A line's closing backslash leaves an empty word.
        for word in words.into_iter().filter(|word| !word.is_empty()) {
            ensure!(word != " ", BROKEN_LINE);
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

/// There will be no shell, so `$NAME` and `${NAME}` become `$(NAME)`, and `~` the home of vLLM's user.
fn with_kubernetes_variables(word: &str, container: &Value) -> Result<String> {
    let word = word.strip_prefix("~/").map_or_else(|| word.to_owned(), |path| format!("/root/{path}"));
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
        let default = rest.strip_prefix(":-").and_then(|rest| rest.split_once('}'));
        match (rest.strip_prefix(closing), default) {
            (Some(rest), _) | (_, Some((_, rest))) if is_in_env => result += &format!("$({name}){rest}"),
            (Some(rest), _) if is_defined => result += &format!("$({name}){rest}"),
            (_, Some((default, rest))) if !is_defined => result += &format!("{default}{rest}"),
            // Most likely it stood in single quotes.
            _ if closing.is_empty() && !is_upper_case => result += &format!("${part}"),
            _ => bail!(
                "only a shell could work out the value from {name} in its script: give it in env, from a Secret if need be"
            ),
        }
    }
    Ok(result)
}
