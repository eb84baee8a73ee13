//! Reads a command line as vLLM does, and writes it again in a form that clap can read in only one way.
//!
//! ```text
//! words (each value to its flag) -> config_file -> dotted -> each setting is kept, ignored or refused
//! ```

mod config_file;
mod dotted;
mod foreign;
mod known;
mod words;

use clap::error::ErrorKind;

use self::foreign::Treatment;
use self::known::{Arity, KnownFlags, negated};
use self::words::Setting;
pub use self::words::WrittenFlag;

#[derive(Debug, Default)]
pub struct Translation {
    /// The arguments for our own parser.
    pub arguments: Vec<String>,
    /// A sentence for each flag that has no effect.
    pub ignored: Vec<String>,
    /// A sentence for each reason not to start.
    pub refused: Vec<String>,
}

/// `words` are those after the name of `subcommand`.
pub fn translate(words: Vec<String>, mut subcommand: clap::Command) -> Translation {
    subcommand.build();
    let known = KnownFlags::new(&subcommand);
    let mut line = words::read(words, &known);
    config_file::expand(&mut line, &known);

    let mut translation = Translation { refused: line.problems, ..Translation::default() };
    let settings = dotted::merge(line.settings);
    for (index, setting) in settings.iter().enumerate() {
        // Helm charts put a user's flags after their own defaults.
        let is_replaced = settings[index + 1..].iter().any(|later| later.flag.name == setting.flag.name);
        if is_replaced && setting.flag.arity != Arity::Many {
            continue;
        }
        match setting.flag.treatment {
            Some(treatment) => translation.add_foreign(setting, treatment),
            None => translation.add_ours(setting, &mut subcommand),
        }
    }
    if line.positionals.len() > 1 {
        let count = line.positionals.len();
        translation.refused.push(format!("{count} arguments belong to no flag, and only the model may stand alone"));
    }
    if let Some(model) = line.positionals.pop() {
        translation.arguments.extend(["--".to_owned(), model]);
    }
    translation
}

pub fn locate(words: &[String], mut subcommand: clap::Command) -> Vec<WrittenFlag> {
    subcommand.build();
    words::locate(words, &KnownFlags::new(&subcommand))
}

impl Translation {
    fn add_foreign(&mut self, Setting { flag, values, .. }: &Setting, treatment: Treatment) {
        let written = match (treatment, flag.arity) {
            (_, Arity::Switch) if values[0] == "false" => negated(&flag.name),
            (Treatment::Refused(_), _) | (_, Arity::Switch) => flag.name.clone(),
            _ => format!("{} {}", flag.name, values.join(" ")),
        };
        let happens_anyway = matches!(treatment, Treatment::AlwaysOn) && values[0] == "true";
        if let Some(reason) = treatment.objection(values) {
            self.refused.push(format!("{written} cannot be honoured: {reason}"));
        } else if !happens_anyway {
            self.ignored.push(format!("{written} has no effect here"));
        }
    }

    fn add_ours(&mut self, Setting { flag, values, .. }: &Setting, subcommand: &mut clap::Command) {
        let name = &flag.name;
        let arguments = match (flag.arity, &values[..]) {
            (Arity::Switch, [value]) if value == "true" => vec![name.clone()],
            // Leaving a switch out turns it off, unless it has a negated form of its own.
            (Arity::Switch, _) if has_flag(subcommand, &negated(name)) => vec![negated(name)],
            (Arity::Switch, _) => Vec::new(),
            (_, [value]) => vec![format!("{name}={value}")],
            (_, values) => [std::slice::from_ref(name), values].concat(),
        };
        match invalid_value(subcommand, &arguments) {
            Some(problem) => self.refused.push(problem),
            None => self.arguments.extend(arguments),
        }
    }
}

fn has_flag(subcommand: &clap::Command, name: &str) -> bool {
    subcommand.get_arguments().any(|argument| argument.get_long() == name.strip_prefix("--"))
}

/// clap stops at its first error, so each flag is tried alone.
fn invalid_value(subcommand: &mut clap::Command, arguments: &[String]) -> Option<String> {
    let words = std::iter::once("program").chain(arguments.iter().map(String::as_str));
    let error = subcommand.try_get_matches_from_mut(words).err()?;
    if !matches!(error.kind(), ErrorKind::InvalidValue | ErrorKind::ValueValidation | ErrorKind::UnknownArgument) {
        return None;
    }
    let text = error.to_string();
    let first_paragraph: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    Some(first_paragraph.join(" ").trim_start_matches("error: ").to_owned())
}

#[cfg(test)]
mod tests;
