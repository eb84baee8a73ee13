//! Makes others' text safe for a terminal, and writes figures for people.

use std::time::Duration;

/// For a name, a message or a table's cell.
pub fn one_line(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    printable(&words.join(" "))
}

/// Keeps line feeds and tabs. Any other character that a terminal would obey becomes U+FFFD.
pub fn printable(text: &str) -> String {
    let show = |character: char| match character {
        '\n' | '\t' => Some(character),
        '\r' => None,
        // These reorder the text after them.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => Some(char::REPLACEMENT_CHARACTER),
        _ if character.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(character),
    };
    text.chars().filter_map(show).collect()
}

pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    match seconds {
        ..0.009_95 => format!("{:.1} ms", seconds * 1000.0),
        ..0.999_5 => format!("{:.0} ms", seconds * 1000.0),
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

/// `noun` must take an s in the plural.
pub fn count(number: impl Into<i64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_code_survives_in_seven_bits_or_in_eight() {
        assert_eq!(printable("a\x1b[2Jb\u{9b}2J\x07\x7f\u{202e}c"), "a�[2Jb�2J���c");
        assert_eq!(printable("für\r\n\t日本語"), "für\n\t日本語");
        assert_eq!(one_line("one\r\ntwo\tthree\x1b]0;title\x07"), "one two three�]0;title�");
    }

    #[test]
    fn a_duration_has_two_or_three_digits() {
        let shown = [0.0042, 0.0099, 0.25, 0.9999, 3.12, 45.0, 600.0].map(|it| duration(Duration::from_secs_f64(it)));
        assert_eq!(shown, ["4.2 ms", "9.9 ms", "250 ms", "1.0 s", "3.1 s", "45 s", "10 min"]);
    }
}
