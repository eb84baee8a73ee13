//! From EBNF's text to a graph of parts, which name each other by their places in one list.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::constraint::lark::literal;

static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let text = r#""(?<text>(?:[^"\\]|\\.)*)""#;
    let class = r"\[(?<class>(?:[^\]\\]|\\.)+)\]";
    let times = r"\{\s*(?<least>[0-9]{1,9})\s*(?:,\s*(?<most>[0-9]{0,9})\s*)?\}";
    let pattern = format!(r"(?<blank>\s+|#[^\n]*)|(?<name>[\w-]+)(?<defined>\s*::=)?|{text}|{class}|{times}|.");
    Regex::new(&pattern).expect("a valid pattern")
});
static LETTER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\\(?<code>x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8})|\\(?<escaped>.)|.")
        .expect("a valid pattern")
});

/// A bit for each letter of ASCII. The first also stands for all the others.
pub type Letters = u128;

pub enum Part {
    Word { lark: String, first: Letters },
    All(Vec<usize>),
    Any(Vec<usize>),
    Repeat { item: [usize; 1], least: u32, most: Option<u32> },
}

impl Part {
    pub fn items(&self) -> &[usize] {
        match self {
            Self::Word { .. } => &[],
            Self::All(items) | Self::Any(items) => items,
            Self::Repeat { item, .. } => item,
        }
    }
}

/// Whether its first word is defined with `::=`.
pub fn is_ebnf(text: &str) -> bool {
    let first = WORD.captures_iter(text).find(|word| word.name("blank").is_none());
    first.is_some_and(|word| word.name("defined").is_some())
}

/// With the place of `root`.
pub fn parts(text: &str) -> Result<(Vec<Part>, usize), String> {
    let mut reader = Reader::default();
    for word in WORD.captures_iter(text).filter(|word| word.name("blank").is_none()) {
        if word.name("defined").is_some() {
            reader.end_rule()?;
        }
        let line = || 1 + text[..word.get_match().start()].matches('\n').count();
        reader.take(&word).map_err(|problem| format!("line {} {problem}", line()))?;
    }
    reader.end_rule()?;
    let root = reader.rule("root");
    let absent = reader.rules.iter().filter(|(_, at)| reader.parts[**at].items().is_empty()).min();
    absent.map_or(Ok(()), |(name, _)| Err(format!("there is no rule {name}")))?;
    Ok((reader.parts, root))
}

/// A rule's body, or what stands in parentheses.
#[derive(Default)]
struct Group {
    alternatives: Vec<usize>,
    items: Vec<usize>,
}

#[derive(Default)]
struct Reader<'a> {
    parts: Vec<Part>,
    /// A rule has no items until it is defined.
    rules: HashMap<&'a str, usize>,
    defining: Option<&'a str>,
    group: Group,
    outer: Vec<Group>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, word: &Captures<'a>) -> Result<(), String> {
        let (found, stray) = (|name| word.name(name).map(|it| it.as_str()), || format!("has a stray {}", &word[0]));
        let part = if let Some(name) = found("name") {
            let rule = self.rule(name);
            match found("defined") {
                Some(_) if !self.parts[rule].items().is_empty() => return Err(format!("defines {name} again")),
                Some(_) => self.defining = Some(name),
                None => self.group.items.push(rule),
            }
            return Ok(());
        } else if let Some(text) = found("text") {
            let text: String = LETTER.captures_iter(text).map(|it| letter(&it)).collect();
            let word = |first| Part::Word { lark: literal(&text), first: letters((first, first)) };
            text.chars().next().map_or(Part::All(Vec::new()), word)
        } else if let Some(members) = found("class") {
            class(members).ok_or_else(|| format!("has a range that runs backward in {}", &word[0]))?
        } else if let Some((least, most)) = times(word) {
            let item = [self.group.items.pop().filter(|_| most.is_none_or(|most| least <= most)).ok_or_else(stray)?];
            if most == Some(0) { Part::All(Vec::new()) } else { Part::Repeat { item, least, most } }
        } else {
            match &word[0] {
                "." => Part::Word { lark: "/(?s:.)/".into(), first: Letters::MAX },
                "(" => {
                    self.outer.push(std::mem::take(&mut self.group));
                    return Ok(());
                }
                "|" => {
                    self.end_alternative();
                    return Ok(());
                }
                ")" => {
                    let outer = self.outer.pop().ok_or_else(stray)?;
                    self.end_group(outer)
                }
                _ => return Err(stray()),
            }
        };
        let at = self.add(part);
        self.group.items.push(at);
        Ok(())
    }

    fn add(&mut self, part: Part) -> usize {
        self.parts.push(part);
        self.parts.len() - 1
    }

    fn rule(&mut self, name: &'a str) -> usize {
        let known = self.rules.get(name).copied();
        let at = known.unwrap_or_else(|| self.add(Part::Any(Vec::new())));
        *self.rules.entry(name).or_insert(at)
    }

    fn end_alternative(&mut self) {
        let items = std::mem::take(&mut self.group.items);
        let alternative = if let [only] = items[..] { only } else { self.add(Part::All(items)) };
        self.group.alternatives.push(alternative);
    }

    fn end_group(&mut self, outer: Group) -> Part {
        self.end_alternative();
        Part::Any(std::mem::replace(&mut self.group, outer).alternatives)
    }

    fn end_rule(&mut self) -> Result<(), String> {
        let Some(name) = self.defining.take() else { return Ok(()) };
        if !self.outer.is_empty() {
            return Err(format!("the rule {name} has a ( that is not closed"));
        }
        self.parts[self.rules[name]] = self.end_group(Group::default());
        Ok(())
    }
}

fn times(word: &Captures) -> Option<(u32, Option<u32>)> {
    match &word[0] {
        "?" => Some((0, Some(1))),
        "*" => Some((0, None)),
        "+" => Some((1, None)),
        _ => {
            let least = word.name("least")?.as_str().parse().ok()?;
            Some((least, word.name("most").map_or(Some(least), |most| most.as_str().parse().ok())))
        }
    }
}

fn letter(written: &Captures) -> char {
    if let Some(code) = written.name("code") {
        let code = u32::from_str_radix(&code.as_str()[1..], 16).ok();
        return code.and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER);
    }
    match written.name("escaped").map(|it| it.as_str()) {
        Some("n") => '\n',
        Some("r") => '\r',
        Some("t") => '\t',
        _ => written[0].chars().next_back().unwrap_or_default(),
    }
}

fn letters((low, high): (char, char)) -> Letters {
    (low..=high.min('\x7f')).fold(Letters::from(!high.is_ascii()), |all, letter| all | 1 << u32::from(letter))
}

/// Every member goes by its code, since a regular expression reads more into `[`, `&&` and `/` than EBNF does.
fn class(members: &str) -> Option<Part> {
    let listed = members.strip_prefix('^');
    let (mut ranges, mut members) = (Vec::new(), LETTER.captures_iter(listed.unwrap_or(members)).peekable());
    while let Some(member) = members.next() {
        match (&member[0], ranges.last_mut(), members.peek().is_some()) {
            (r"\d", ..) => ranges.push(('0', '9')),
            (r"\w", ..) => ranges.extend([('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')]),
            (r"\s", ..) => ranges.extend([('\t', '\r'), (' ', ' ')]),
            ("-", Some((low, high)), true) if low == high => *high = letter(&members.next()?),
            _ => ranges.push((letter(&member), letter(&member))),
        }
    }
    let code = |&(low, high): &(char, char)| {
        (low <= high).then(|| format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(low), u32::from(high)))
    };
    let codes: String = ranges.iter().map(code).collect::<Option<_>>()?;
    let named = ranges.into_iter().fold(0, |all, range| all | letters(range));
    Some(match listed {
        Some(_) if codes.is_empty() => Part::Word { lark: "/(?s:.)/".into(), first: Letters::MAX },
        Some(_) => Part::Word { lark: format!("/[^{codes}]/"), first: !named | 1 },
        None => Part::Word { lark: format!("/[{codes}]/"), first: named },
    })
}
