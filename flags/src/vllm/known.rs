//! Every flag that has a meaning here, ours and vLLM's, and the ways to spell its name.

use super::foreign::{self, Treatment};

pub struct KnownFlags {
    flags: Vec<KnownFlag>,
    short_forms: Vec<(String, String)>,
}

pub struct KnownFlag {
    /// With its two hyphens.
    pub name: String,
    pub arity: Arity,
    /// `None` for one of ours.
    pub treatment: Option<Treatment>,
}

/// Which of the words after a flag are its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    /// `true` or `false`, if that is the next word.
    Switch,
    One,
    /// All up to the next flag.
    Many,
}

/// A flag as it was named. Any switch can be negated, by `--no-` before its name.
pub struct Named<'a> {
    pub flag: &'a KnownFlag,
    pub is_negated: bool,
}

impl KnownFlags {
    /// `ours` is the subcommand that will get the flags. It must have been built.
    pub fn new(ours: &clap::Command) -> Self {
        let mut flags = Vec::new();
        let mut short_forms = Vec::new();
        for argument in ours.get_arguments() {
            // A negated flag is found through the switch that it negates.
            let Some(long) = argument.get_long().filter(|long| !long.starts_with("no-")) else { continue };
            let arity = match argument.get_num_args().map_or(1, |range| range.max_values()) {
                0 => Arity::Switch,
                1 => Arity::One,
                _ => Arity::Many,
            };
            flags.push(KnownFlag { name: format!("--{long}"), arity, treatment: None });
            if let Some(short) = argument.get_short() {
                short_forms.push((format!("-{short}"), format!("--{long}")));
            }
        }
        for &(name, treatment) in foreign::FLAGS {
            flags.push(KnownFlag { name: name.into(), arity: arity(treatment), treatment: Some(treatment) });
        }
        short_forms.extend(foreign::SHORT_FORMS.iter().map(|&(short, long)| (short.into(), long.into())));
        Self { flags, short_forms }
    }

    pub fn long_form(&self, short: &str) -> Option<&str> {
        self.short_forms.iter().find(|(known, _)| known == short).map(|(_, long)| long.as_str())
    }

    /// As in vLLM, underscores stand for hyphens, and a prefix for the only flag that has it.
    pub fn find(&self, written: &str) -> Result<Named<'_>, String> {
        let name = self.long_form(written).map_or_else(|| written.replace('_', "-"), str::to_owned);
        let mut with_prefix = Vec::new();
        for flag in &self.flags {
            let mut spellings = vec![(flag.name.clone(), false)];
            if flag.arity == Arity::Switch {
                spellings.push((negated(&flag.name), true));
            }
            for (spelling, is_negated) in spellings {
                if spelling == name {
                    return Ok(Named { flag, is_negated });
                }
                if name.len() > "--".len() && spelling.starts_with(&name) {
                    with_prefix.push((spelling, Named { flag, is_negated }));
                }
            }
        }
        if with_prefix.len() > 1 {
            let spellings: Vec<String> = with_prefix.into_iter().map(|(spelling, _)| spelling).collect();
            return Err(format!("{name} could be any of {}", spellings.join(", ")));
        }
        match with_prefix.pop() {
            Some((_, named)) => Ok(named),
            None => Err(format!("{name} is not a known flag; see serve --help")),
        }
    }
}

pub fn negated(name: &str) -> String {
    name.replacen("--", "--no-", 1)
}

fn arity(treatment: Treatment) -> Arity {
    match treatment {
        Treatment::AlwaysOn | Treatment::IgnoredSwitch | Treatment::RefusedSwitch(_) => Arity::Switch,
        Treatment::IgnoredValue | Treatment::OnlyValues(..) | Treatment::OnlyKeys(..) => Arity::One,
        Treatment::IgnoredValues | Treatment::Refused(_) => Arity::Many,
    }
}
