//! The EBNF of llama.cpp and vLLM (`root ::= "a" [0-9]+`), written again in Lark.
//!
//! A rule that leads to no recursion becomes a terminal. Those are matched as regular expressions, which is many times
//! faster than parsing a character at a time.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::json;

static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let text = r#""(?<text>(?:[^"\\]|\\.)*)""#;
    let class = r"\[(?<class>(?:[^\]\\]|\\.)*)\](?<times>[*+])?";
    let mark = r"(?<mark>[()|?*+.]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})";
    let pattern = format!(r"\s+|#[^\n]*|(?<name>[\w-]+)(?<defined>\s*::=)?|{text}|{class}|{mark}|(?<other>.)");
    Regex::new(&pattern).expect("a valid pattern")
});
static LETTER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\\(?<code>x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8})|\\(?<escaped>.)|.")
        .expect("a valid pattern")
});

enum Item<'a> {
    Rule(&'a str),
    Lark(String),
}

/// Whether its first word is defined with `::=`.
pub fn is_ebnf(text: &str) -> bool {
    let first = WORD.captures_iter(text).find(|word| !word[0].starts_with(|it: char| it == '#' || it.is_whitespace()));
    first.is_some_and(|word| word.name("defined").is_some())
}

pub fn to_lark(text: &str) -> Result<String, String> {
    let rules = read(text)?;
    let index: HashMap<&str, usize> = rules.iter().enumerate().map(|(index, (name, _))| (*name, index)).collect();
    if let Some((_, (name, _))) = rules.iter().enumerate().find(|(at, (name, _))| index[name] != *at) {
        return Err(format!("the rule {name} is defined twice"));
    }
    let find = |name: &str| index.get(name).copied().ok_or_else(|| format!("there is no rule {name}"));

    let (mut users, mut unsettled) = (vec![Vec::new(); rules.len()], vec![0; rules.len()]);
    for (user, (_, items)) in rules.iter().enumerate() {
        for item in items {
            let Item::Rule(name) = item else { continue };
            users[find(name)?].push(user);
            unsettled[user] += 1;
        }
    }
    let (mut terminals, mut settled) =
        (HashSet::new(), Vec::from_iter((0..rules.len()).filter(|&at| unsettled[at] == 0)));
    while let Some(rule) = settled.pop() {
        terminals.insert(rule);
        for &user in &users[rule] {
            unsettled[user] -= 1;
            settled.extend((unsettled[user] == 0).then_some(user));
        }
    }

    let name = |rule: usize| if terminals.contains(&rule) { format!("RULE_{rule}") } else { format!("rule_{rule}") };
    let mut lark = format!("start: {}\n", name(find("root")?));
    for (rule, (_, items)) in rules.iter().enumerate() {
        let word = |item: &Item| match item {
            Item::Rule(used) => name(index[used]),
            Item::Lark(text) => text.clone(),
        };
        lark += &format!("{}: {}\n", name(rule), items.iter().map(word).collect::<Vec<_>>().join(" "));
    }
    Ok(lark)
}

fn read(text: &str) -> Result<Vec<(&str, Vec<Item<'_>>)>, String> {
    let mut rules: Vec<(&str, Vec<Item>)> = Vec::new();
    for word in WORD.captures_iter(text) {
        let part = |name| word.name(name).map(|found| found.as_str());
        let item = if let Some(name) = part("name") {
            if part("defined").is_some() {
                rules.push((name, Vec::new()));
                continue;
            }
            Item::Rule(name)
        } else if let Some(text) = part("text") {
            Item::Lark(json!(LETTER.captures_iter(text).map(|it| letter(&it)).collect::<String>()).to_string())
        } else if let Some(members) = part("class") {
            Item::Lark(format!("/[{}]{}/", class(members), part("times").unwrap_or_default()))
        } else if let Some(mark) = part("mark") {
            Item::Lark(if mark == "." { "/(?s:.)/".into() } else { mark.replace(char::is_whitespace, "") })
        } else if let Some(other) = word.name("other") {
            let line = 1 + text[..other.start()].matches('\n').count();
            return Err(format!("line {line} has a stray {}", other.as_str()));
        } else {
            continue;
        };
        rules.last_mut().ok_or("it does not begin with a rule")?.1.push(item);
    }
    Ok(rules)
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

/// Every member goes by its code, since a regular expression reads more into `[`, `&&` and `/` than EBNF does.
fn class(members: &str) -> String {
    let member = |written: Captures| {
        let (start, is_last) = (written.get_match().start(), written.get_match().end() == members.len());
        match &written[0] {
            "^" if start == 0 => "^".to_owned(),
            "-" if start > usize::from(members.starts_with('^')) && !is_last => "-".to_owned(),
            known @ (r"\d" | r"\w" | r"\s") => llguidance::regex_to_lark(known, "dw"),
            _ => format!(r"\x{{{:x}}}", u32::from(letter(&written))),
        }
    };
    LETTER.captures_iter(members).map(member).collect()
}
