//! Gives each word of a command line to its flag. After this, dropping a flag drops its values with it.

use std::iter::Peekable;
use std::ops::Range;
use std::vec::IntoIter;

use super::known::{Arity, KnownFlag, KnownFlags, Named};

const SECRET_FLAGS: [&str; 2] = ["--api-key", "--hf-token"];

pub struct Setting<'a> {
    pub flag: &'a KnownFlag,
    /// The keys after the name, as in `--hf-overrides.rope_scaling.factor`.
    pub keys: Vec<String>,
    /// There is at least one. A switch's is `true` or `false`.
    pub values: Vec<String>,
}

#[derive(Default)]
pub struct CommandLine<'a> {
    pub settings: Vec<Setting<'a>>,
    /// The words that belong to no flag.
    pub positionals: Vec<String>,
    /// What could not be read. These never quote a value, which might be a key.
    pub problems: Vec<String>,
}

type Words = Peekable<IntoIter<String>>;

pub fn read(words: Vec<String>, known: &KnownFlags) -> CommandLine<'_> {
    let mut line = CommandLine::default();
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        if word == "--" {
            line.positionals.extend(words.by_ref());
        } else if is_flag(&word) {
            match read_setting(&word, &mut words, known) {
                Ok(setting) => line.settings.push(setting),
                Err(problem) => {
                    line.problems.push(problem);
                    take_values(&mut words);
                }
            }
        } else {
            line.positionals.push(word);
        }
    }
    line
}

/// A flag that could be read, or a word that belongs to none.
pub struct WrittenFlag {
    /// In full, however it was spelled. `None` for a word that belongs to no flag.
    pub name: Option<String>,
    pub values: Vec<String>,
    /// Its place in the command line.
    pub words: Range<usize>,
}

pub fn locate(all_words: &[String], known: &KnownFlags) -> Vec<WrittenFlag> {
    let mut written = Vec::new();
    let mut words = Vec::from(all_words).into_iter().peekable();
    while let Some(word) = words.next() {
        let start = all_words.len() - words.len() - 1;
        let (name, values) = if !is_flag(&word) {
            (None, vec![word])
        } else if let Ok(setting) = read_setting(&word, &mut words, known) {
            (Some(setting.flag.name.clone()), setting.values)
        } else {
            take_values(&mut words);
            continue;
        };
        written.push(WrittenFlag { name, values, words: start..all_words.len() - words.len() });
    }
    written
}

/// A negative number is a value.
fn is_flag(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-') && word.parse::<f64>().is_err()
}

fn read_setting<'a>(word: &str, words: &mut Words, known: &'a KnownFlags) -> Result<Setting<'a>, String> {
    let (path, attached) = split_attached_value(word, known);
    if let Some((name, _)) = path.split_once(char::is_whitespace) {
        return Err(format!("{name} and its value are in one argument; make them two, or join them with ="));
    }
    let mut keys = path.split('.');
    let Named { flag, is_negated } = known.find(keys.next().unwrap_or_default())?;
    let keys: Vec<String> = keys.map(str::to_owned).collect();
    let name = &flag.name;
    if !keys.is_empty() && flag.arity == Arity::Switch {
        return Err(format!("{name} is a switch, and has no keys"));
    }

    let values = match (flag.arity, attached) {
        (Arity::Switch, Some(text)) => {
            let is_on = boolean(text).ok_or_else(|| format!("{name} takes true, false or no value"))?;
            vec![(is_on != is_negated).to_string()]
        }
        (Arity::Switch, None) => {
            let is_on = words.peek().and_then(|next| boolean(next));
            if is_on.is_some() {
                words.next();
            }
            vec![(is_on.unwrap_or(true) != is_negated).to_string()]
        }
        (_, Some(text)) => vec![text.to_owned()],
        (Arity::Many, None) if keys.is_empty() => take_values(words),
        (_, None) => words.next_if(|next| !is_flag(next)).into_iter().collect(),
    };
    if values.is_empty() && SECRET_FLAGS.contains(&name.as_str()) {
        // Read as a flag, it would be quoted in a message.
        words.next();
        return Err(format!("{name} needs a value; write one that begins with a hyphen as {name}=VALUE"));
    }
    if values.is_empty() {
        return Err(format!("{name} needs a value"));
    }
    Ok(Setting { flag, keys, values })
}

/// `--name=value`, or a one-letter flag with its value, as in `-O3`.
fn split_attached_value<'a>(word: &'a str, known: &KnownFlags) -> (&'a str, Option<&'a str>) {
    if let Some((short, value)) = word.split_at_checked(2)
        && known.long_form(short).is_some()
        && !value.is_empty()
        && !value.starts_with(['=', '.'])
    {
        return (short, Some(value));
    }
    match word.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (word, None),
    }
}

fn take_values(words: &mut Words) -> Vec<String> {
    std::iter::from_fn(|| words.next_if(|next| !is_flag(next))).collect()
}

fn boolean(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}
