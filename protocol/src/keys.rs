//! A file or a Secret's value with API keys, one a line.

pub fn parse_keys(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
    // A Secret that is one word has always been one key, and a generated password may begin with #.
    let is_one_word = matches!(lines[..], [line] if line.len() > 1 && !line.contains(char::is_whitespace));
    if !is_one_word {
        lines.retain(|line| !line.starts_with('#'));
    }
    lines
}
