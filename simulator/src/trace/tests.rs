use super::*;

const CLEAN: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n\
    2026-03-04 13:00:00.25,1200,7\n2026-03-04 13:00:01,30,0\n2026-03-04 13:02:00.5,5,64\n";

fn read(text: &str) -> Vec<(u128, u32, u32)> {
    let rows = parse(text).unwrap();
    let requests = rows.iter().map(|row| row.request(rows[0].time));
    requests.map(|it| (it.arrival.as_millis(), it.prompt_tokens, it.generated_tokens)).collect()
}

fn error(text: &str) -> String {
    format!("{:#}", parse(text).unwrap_err())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let semicolons = CLEAN.replace(',', ";");
    let forms = [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t").to_lowercase(),
        CLEAN.replace('\n', ",,\n,,,,\n\n"),
        CLEAN.replace(',', " , ").replace("ContextTokens", "Context tokens"),
        CLEAN.replace("1200", "\"1,200\"").replace(",64", ",64.0"),
        CLEAN
            .replace(" 13", "T14")
            .replace(",1200", "+01:00,1200")
            .replace(",30", "+01:00,30")
            .replace(",5,", "+01:00,5,"),
        CLEAN.replace("2026-03-04", "3/4/26"),
        CLEAN
            .replace("2026-03-04 13", "03/04/2026 1")
            .replace(",1200", " PM,1200")
            .replace(",30", " PM,30")
            .replace(",5,", " PM,5,"),
        semicolons.replace('.', ",").replace("2026-03-04", "04.03.2026").replace("1200", "1.200"),
        format!("sep=;\nLoad test, March\n{semicolons}"),
        "model,completion_tokens,prompt_tokens,timestamp\na,64,5,130.25\na,7,1200,10\nb,0,30,10.75".to_owned(),
    ];
    for form in forms {
        assert_eq!(read(&form), [(0, 1200, 7), (750, 30, 0), (120_250, 5, 64)], "{form}");
    }
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let cases = [
        ("\n\n2026-03-04 13:03:00,many,1", r#"line 7: ContextTokens is "many""#),
        ("2026-03-04 13:03:00,1,-1", r#"line 5: GeneratedTokens is "-1""#),
        ("2026-03-04 13:03:00,1.5,1", r#"line 5: ContextTokens is "1.5""#),
        ("2026-03-04 13:03:00,1.000,1", r#"line 5: ContextTokens is "1.000""#),
        ("2026-03-04 13:03:00,1", r#"line 5: GeneratedTokens is """#),
        ("2026-03-04 13:03:00,1,200,3", "line 5 has 4 fields"),
        ("2026-03-04 13:03:00,1,99999999999", "line 5 has more than"),
        ("noon,1,1", r#"line 5: "noon" is not a whole time"#),
        ("1970-01-01 00:00:00,1,1", "line 4 is more than 31 days after line 5"),
    ];
    for (row, expected) in cases {
        for line_end in ["\n", "\r\n"] {
            let message = error(&format!("{CLEAN}{row}").replace('\n', line_end));
            assert!(message.contains(expected), "{message}");
        }
    }
}

#[test]
fn times_that_a_spreadsheet_spoiled_are_refused_and_not_guessed() {
    let cases = [
        (["17:04.0", "17:05.2"], "not a whole time"),
        (["3/4/2026 13:00", "3/4/2026 13:01"], "lost its seconds"),
        (["3/4/2026 23:59:59", "4/4/2026 00:00:01"], "could be the month"),
        (["46085.54167", "46085.54306"], "a spreadsheet's days"),
        (["1.7E+09", "1.7E+09"], "not a whole time"),
        (["900", "\"1,200\""], "line 3: the comma"),
        (["1772629200000", "1772629201000"], "too large for seconds"),
    ];
    for ([first, second], expected) in cases {
        let message = error(&format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{first},1,1\n{second},1,1"));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_file_without_the_columns_or_the_rows_says_so() {
    assert!(error("TIMESTAMP,ContextTokens\n1,2").ends_with("no column GeneratedTokens"));
    assert_eq!(error("TIMESTAMP,ContextTokens,GeneratedTokens\n"), "it has no requests");
    assert_eq!(error(""), "it is empty");
}

#[test]
fn a_log_is_read_from_among_other_output_and_put_in_order_of_arrival() {
    let log = r#"2026-03-04T13:00:00Z  INFO serving {a} on http://0.0.0.0:8000
{"request_id":"b","arrived_at":"2026-03-04T13:00:05Z","gateway_wait_ms":3000.0,"prompt_tokens":40,"cached_tokens":32,"completion_tokens":1}
[pod/chat-1/engine] {"request_id":"a","arrived_at":"2026-03-04T13:00:00.5Z","prompt_tokens":9,"completion_tokens":80}
"#;
    assert_eq!(read(log), [(0, 9, 80), (1500, 8, 1)]);
    assert!(error(&format!(r#"{log}{{"request_id":"c","arr"#)).starts_with("line 4 is not a whole record"));
}

const MOONCAKE: &str = r#"{"timestamp": 1000, "input_length": 1100, "output_length": 7, "hash_ids": [0, 1, 2]}
{"timestamp": 1750, "input_length": 1500, "output_length": 0, "hash_ids": [0, 1, 3]}
{"timestamp": 121250, "input_length": 5, "output_length": 64, "hash_ids": [4]}
"#;

#[test]
fn json_lines_read_the_same_however_they_were_written() {
    let forms = [
        MOONCAKE.to_owned(),
        MOONCAKE.replace('\n', "\r\n\r\n"),
        MOONCAKE.replace('{', "\u{feff}{"),
        MOONCAKE.to_uppercase(),
        MOONCAKE.replace("_length", "Length").replace("hash_ids", "hashIds"),
        MOONCAKE.replace("_length", "_tokens").replace("timestamp", "created_time"),
        MOONCAKE.replace("[4]", "null").replace('{', r#"{"request_id": "a", "model": null, "#),
        MOONCAKE.replace(r#", "hash_ids": [4]"#, ""),
        MOONCAKE.replace("[0, 1,", r#"["a", "b","#),
        MOONCAKE.replace("1750", "1750.0").replace("1100", r#""1100""#).replace("64", "64.0"),
        MOONCAKE.replace(", ", ",\n  "),
        MOONCAKE.lines().rev().collect::<Vec<_>>().join("\n"),
        format!("[\n{}\n]", MOONCAKE.trim().replace('\n', ",\n")),
    ];
    for form in forms {
        // The second prompt begins with two of the first one's blocks of 512 tokens.
        assert_eq!(read(&form), [(0, 1100, 7), (750, 1500 - 1024, 0), (120_250, 5, 64)], "{form}");
    }
}

#[test]
fn only_leading_blocks_that_the_same_model_has_seen_are_cached() {
    let line = |model: &str, hash_ids: &str| {
        format!(
            r#"{{"timestamp": 0, "model": "{model}", "input_length": 40, "output_length": 1, "hash_ids": {hash_ids}}}"#
        )
    };
    let lines = [
        line("a", "[1, 2, 3]"),
        line("b", "[1, 2, 3]"),
        line("a", "[9, 2, 3]"),
        line(" A", "[1, 8, 3]"),
        line("a", "[1, 2, 3]"),
    ];
    let computed = Vec::from_iter(read(&lines.join("\n")).into_iter().map(|(_, prompt_tokens, _)| prompt_tokens));
    // Three blocks for 40 tokens are blocks of 16.
    assert_eq!(computed, [40, 40, 40, 24, 1]);
}

#[test]
fn a_bad_json_line_is_named() {
    let cases = [
        (r#"{"timestamp": 1, "input_length": null, "output_length": 1}"#, "line 5: it has no input_length"),
        (r#"{"input_length": 1, "output_length": 1}"#, "line 5: it has no timestamp"),
        (r#"{"timestamp": "noon", "input_length": 1, "output_length": 1}"#, r#"line 5: timestamp is "noon", not"#),
        (r#"{"timestamp": 1, "input_length": 1.5, "output_length": 1}"#, "line 5: input_length is 1.5, not a count"),
        (r#"{"timestamp": 1, "input_length": "1.200", "output_length": 1}"#, r#"line 5: input_length is "1.200""#),
        (r#"{"timestamp": 1, "input_length": 1, "output_length": -1}"#, "line 5: output_length is -1, not a count"),
        (r#"{"timestamp": 1, "input_length": 1, "output_length": 1, "hash_ids": 3}"#, "line 5: hash_ids is 3, not"),
        (r#"{"timestamp": 1, "input_le"#, "at line 5 column"),
        ("7", "line 5: it is not an object"),
    ];
    for (line, expected) in cases {
        let message = error(&format!("{MOONCAKE}\n{line}"));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_comment_above_json_lines_is_named_and_json_in_a_cell_leaves_a_table_a_table() {
    assert!(error(&format!("# March\n{MOONCAKE}")).starts_with("it is not valid JSON: expected value at line 1"));
    assert_eq!(read("TIMESTAMP,ContextTokens,GeneratedTokens,usage\n0,3,4,{input_tokens: 3}"), [(0, 3, 4)]);
}

#[test]
fn every_form_can_name_the_model() {
    let forms = [
        "Model,TIMESTAMP,ContextTokens,GeneratedTokens\nchat,0,1,1",
        r#"{"timestamp": 0, "input_length": 1, "output_length": 1, "model": "chat"}"#,
        r#"{"model":"chat","arrived_at":"2026-03-04T13:00:00Z","prompt_tokens":9,"completion_tokens":80}"#,
    ];
    for form in forms {
        assert_eq!(parse(form).unwrap()[0].model.as_deref(), Some("chat"), "{form}");
    }
}
