//! A table with the columns of the Azure traces, as a spreadsheet may have saved it.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use jiff::SignedDuration;

use super::{Row, normalize, times};

/// Each under its name in the Azure traces, and in the engine's log.
const COLUMNS: [[&str; 2]; 3] =
    [["TIMESTAMP", "arrived_at"], ["ContextTokens", "prompt_tokens"], ["GeneratedTokens", "completion_tokens"]];
const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title may stand above the header.
const HEADER_WITHIN_ROWS: usize = 20;

struct Header {
    separator: u8,
    /// Its place among the file's records.
    index: usize,
    names: StringRecord,
    /// Where each of [`COLUMNS`] is.
    columns: [Option<usize>; 3],
}

pub fn parse(text: &str) -> Result<Vec<Row>> {
    let header = find_header(text).context("it is empty")?;
    let [Some(time), Some(prompt), Some(generated)] = header.columns else {
        bail!(
            "it is not JSON Lines or an engine's request log, and it has no column {}",
            header.missing_columns().join(" or ")
        );
    };
    let model = header.names.iter().position(|name| normalize(name) == "model");

    let mut rows = Vec::new();
    let mut time_texts = Vec::new();
    for record in records(text, header.separator).skip(header.index + 1) {
        // Files that were joined repeat the header.
        if record.as_slice().is_empty() || record == header.names {
            continue;
        }
        let line = line_number(text, &record);
        let has_extra_fields = record.iter().skip(header.names.len()).any(|field| !field.is_empty());
        ensure!(
            !has_extra_fields,
            "line {line} has {} fields, and the header has {}",
            record.len(),
            header.names.len()
        );
        let field = |column: usize| record.get(column).unwrap_or_default();
        let count = |column: usize| {
            let name = &header.names[column];
            let value = field(column);
            whole_number(value).with_context(|| format!("line {line}: {name} is {value:?}, not a count such as 1200"))
        };
        rows.push(Row {
            line,
            time: SignedDuration::ZERO,
            model: model.map(field).filter(|name| !name.is_empty()).map(str::to_owned),
            prompt_tokens: count(prompt)?,
            cached_tokens: 0,
            generated_tokens: count(generated)?,
        });
        time_texts.push((line, field(time).to_owned()));
    }
    // The form of the times can be told only from the whole column.
    for (row, time) in rows.iter_mut().zip(times::parse(&time_texts)?) {
        row.time = time;
    }
    Ok(rows)
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
    reader.from_reader(text.as_bytes()).into_records().flatten()
}

/// Of the first rows, split by any of the separators, the one that names the most columns.
fn find_header(text: &str) -> Option<Header> {
    let mut candidates = Vec::new();
    for separator in SEPARATORS {
        for (index, names) in records(text, separator).take(HEADER_WITHIN_ROWS).enumerate() {
            candidates.push(Header { separator, index, columns: find_columns(&names), names });
        }
    }
    candidates.into_iter().min_by_key(|header| header.missing_columns().len())
}

fn find_columns(header: &StringRecord) -> [Option<usize>; 3] {
    COLUMNS.map(|names| header.iter().position(|field| names.map(normalize).contains(&normalize(field))))
}

impl Header {
    fn missing_columns(&self) -> Vec<&'static str> {
        let missing = COLUMNS.iter().zip(self.columns).filter(|(_, position)| position.is_none());
        missing.map(|([name, _], _)| *name).collect()
    }
}

fn line_number(text: &str, record: &StringRecord) -> u64 {
    let Some(position) = record.position() else { return 0 };
    // The reader gives the position of the blank lines before a record.
    let blank_lines = text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count();
    position.line() + blank_lines as u64
}

/// Takes `1200`, `1200.00`, `1,200`, `1.200` and `1 200`. `1.000` could be one or a thousand.
fn whole_number(text: &str) -> Option<u64> {
    match text.rsplit_once(['.', ',']) {
        Some((whole, "000")) if whole.len() <= 3 && text.contains('.') => None,
        Some((whole, "0" | "00")) => grouped_number(whole),
        _ => grouped_number(text),
    }
}

/// Digits, which may be in groups of three.
fn grouped_number(text: &str) -> Option<u64> {
    let groups: Vec<&str> = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    let (first, rest) = groups.split_first()?;
    let is_in_threes = (1..=3).contains(&first.len()) && rest.iter().all(|group| group.len() == 3);
    if !rest.is_empty() && !is_in_threes {
        return None;
    }
    groups.concat().parse().ok()
}
