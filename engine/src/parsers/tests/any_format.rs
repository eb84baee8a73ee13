//! What holds of every format.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

#[test]
fn a_streamed_call_has_its_arguments_passed_on_before_they_end() {
    for &format in ToolFormat::ALL {
        let call = format.write_calls([("add", &json!({"a": "first half, second half"}))]);
        let so_far = call.split_once(", second").unwrap().0;
        let sent = |delivery| {
            let mut parts = Parts::default();
            delivering(format, delivery).push(so_far, Progress::GoesOn, &mut parts);
            parts
                .calls
                .into_iter()
                .map(|call| (call.name.unwrap(), call.arguments.replace(": ", ":")))
                .collect::<Vec<_>>()
        };
        assert_eq!(sent(Delivery::Streamed), [("add".into(), r#"{"a":"first half"#.into())], "{format:?}");
        assert_eq!(sent(Delivery::Whole), [], "{format:?}");
    }
}

fn cut<'a>(text: &'a str, cuts: &[Index]) -> Vec<&'a str> {
    let mut ends: Vec<usize> = cuts.iter().map(|cut| text.floor_char_boundary(cut.index(text.len() + 1))).collect();
    ends.extend([0, text.len()]);
    ends.sort_unstable();
    ends.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]", "now", "{}", "é🙂",
    r#"{"name": "now", "arguments": {"a": "\\"}}"#, r#"<tool_call>{"name": "now"}</tool_call>"#, "[TOOL_CALLS]now{}",
    "<|tool_call|>", "functools", "<function=add>", "<parameter=a>", "<parameter=b>", "</parameter>", "</function>",
    "<|tool_call>call:add{", "a:", "<|\"|>", "[add(", "a=", ")]", "<|channel|>", "to=functions.now", "<|message|>", "<|end|>",
    "<", "{", "}", "[", "]", "\"", "'", "\\", ";", ",", " ", "\n", "1",
];

/// Arguments of `add`, whose strings have whatever each format must quote.
fn arguments() -> impl Strategy<Value = Value> {
    let text = || r#"[a1é <>/{}\[\](),:="'\\\n]{0,8}"#;
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(|number| Value::from(f64::from(number) / 8.0)),
        text().prop_map(Value::from),
    ];
    let value = scalar.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[a-c]{1,2}", inner, 0..3).prop_map(Value::from_iter),
        ]
    });
    (text(), value, any::<i64>()).prop_map(|(text, value, count)| json!({"a": text, "b": [value], "count": count}))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 4000, ..Default::default() })]

    #[test]
    fn where_the_tokens_are_cut_changes_nothing_and_no_text_is_lost(
        format in select(ToolFormat::ALL),
        delivery in select(&[Delivery::Whole, Delivery::Streamed][..]),
        fragments in prop::collection::vec(select(FRAGMENTS), 0..12),
        cuts in prop::collection::vec(any::<Index>(), 0..40),
    ) {
        let text = fragments.concat();
        let whole = parse(delivering(format, delivery), &[&text]);
        prop_assert_eq!(&parse(delivering(format, delivery), &cut(&text, &cuts)), &whole);
        // Harmony's headers are no text.
        if whole.2.is_empty() && !text.trim_start().starts_with("<think>") && format != Harmony {
            prop_assert_eq!(whole.1, text);
        }
    }

    #[test]
    fn calls_are_read_as_they_were_written(
        format in select(ToolFormat::ALL),
        delivery in select(&[Delivery::Whole, Delivery::Streamed, Delivery::Forced][..]),
        arguments in arguments(),
        cuts in prop::collection::vec(any::<Index>(), 0..40),
    ) {
        let no_arguments = json!({});
        let mut written = vec![("add", &arguments), ("now", &no_arguments)];
        // Its turn ends with its first call.
        if format == Harmony {
            written.pop();
        }
        let text = format.write_calls(written.clone());
        let (reasoning, content, calls) = parse(delivering(format, delivery), &cut(&text, &cuts));
        prop_assert_eq!((&*reasoning, &*content, calls.len()), ("", "", written.len()), "{}", text);
        for ((name, json), expected) in calls.iter().zip(written) {
            prop_assert_eq!((name.as_str(), &serde_json::from_str::<Value>(json).unwrap()), expected, "{}", text);
        }
    }

    #[test]
    fn a_named_call_is_the_whole_answer(cuts in prop::collection::vec(any::<Index>(), 0..8)) {
        let named = ReplyParser::new(Thinking::Off, CallParser::Named(NamedCall::new("add".into())));
        prop_assert_eq!(parse(named, &cut(ADD.1, &cuts)), reply("", "", &[ADD]));
    }
}
