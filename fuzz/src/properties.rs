//! One function for each target. It panics if its property does not hold.

use clap::Parser;
use inflight_flags::{Cli, Command, translate_serve};
use serde_json::value::RawValue;

use crate::events::{EventBuffer, begins_with_engine_error};
use crate::parsers::functions::Function;
use crate::parsers::{
    AutoCalls, CallParser, Delivery, Parts, Progress, ReasoningFormat, ReplyParser, Thinking, ToolFormat,
};
use crate::quantity::Quantity;
use crate::trace;

/// Marks where an input is cut into words, tokens or chunks.
const CUT: char = '~';
const KEY: &str = "the-only-key";

/// Whatever flags stand around `--api-key KEY`, there is no other key, and no message has it.
pub fn flags(input: &str) {
    let mut words: Vec<String> = input.split(CUT).map(str::to_owned).collect();
    let could_name = |flag: &str| {
        let names = words.iter().filter_map(|word| word.strip_prefix("--")?.split(['=', '.']).next());
        names.map(|name| name.to_lowercase().replace('_', "-")).any(|name| flag.starts_with(&name))
    };
    // The first would read a file of the fuzzer's choosing.
    if could_name("config") || could_name("api-key") {
        return;
    }
    let before_a_flag = words.iter().rposition(|word| word.starts_with("--")).unwrap_or(words.len());
    words.splice(before_a_flag..before_a_flag, ["--api-key".to_owned(), KEY.to_owned()]);

    let translation = translate_serve(words);
    assert!(!format!("{:?}{:?}", translation.ignored, translation.refused).contains(KEY));
    let arguments = ["inflight-engine", "serve"].map(str::to_owned).into_iter().chain(translation.arguments);
    if let Ok(Cli { command: Command::Serve(args) }) = Cli::try_parse_from(arguments) {
        assert_eq!(args.api.api_key, [KEY]);
    }
}

/// Where the tokens are cut changes nothing, each call is one that the request offers, and other text is not lost.
pub fn tool_calls(input: &str) {
    let text = input.replace(CUT, "");
    for &format in ToolFormat::ALL {
        let reasoning = if format == ToolFormat::Harmony { ReasoningFormat::Harmony } else { ReasoningFormat::Think };
        for (thinking, is_parallel, delivery) in [
            (Thinking::Off, true, Delivery::Whole),
            (Thinking::Possible(reasoning), false, Delivery::Whole),
            (Thinking::Possible(reasoning), true, Delivery::Streamed),
            (Thinking::Begun(ReasoningFormat::Think), true, Delivery::Whole),
        ] {
            let schema = serde_json::json!({"properties": {"a": {"type": ["string", "null"]}, "b": {"type": "array"}}});
            let calls =
                AutoCalls::new(format, [("f".into(), Function::new(&schema, false))].into(), is_parallel, delivery);
            let parser = ReplyParser::new(thinking, CallParser::Auto(Box::new(calls)));
            let reply = parse_reply(parser.clone(), &text);
            assert_eq!(parse_reply(parser, input), reply);
            assert!(is_parallel || reply.calls.len() <= 1);
            for (index, call) in reply.calls.iter().enumerate() {
                assert_eq!((call.index, call.name.as_deref()), (index, Some("f")));
                // A streamed call may break off.
                if delivery == Delivery::Whole {
                    assert!(serde_json::from_str::<&RawValue>(&call.arguments).unwrap().get().starts_with('{'));
                }
            }
            if reply.calls.is_empty() && format != ToolFormat::Harmony {
                assert_eq!(reply, parse_reply(ReplyParser::new(thinking, CallParser::None), &text));
            }
        }
    }
}

/// Token by token, a thought is split from its answer as it would be in the whole text.
pub fn reasoning(input: &str) {
    let text = input.replace(CUT, "");
    for format in ReasoningFormat::ALL.into_iter().filter(|&format| format != ReasoningFormat::Harmony) {
        let [opening, closing] = format.tags();
        let opened_by_reply = text.trim_start().strip_prefix(opening);
        for (thinking, thought) in
            [(Thinking::Begun(format), Some(&*text)), (Thinking::Possible(format), opened_by_reply)]
        {
            let (reasoning, content) = match thought {
                Some(thought) => {
                    let (reasoning, answer) = thought.split_once(closing).unwrap_or((thought, ""));
                    (reasoning, answer.trim_start_matches('\n'))
                }
                None => ("", &*text),
            };
            let reply = parse_reply(ReplyParser::new(thinking, CallParser::None), input);
            assert_eq!((&*reply.reasoning, &*reply.content), (reasoning, content));
        }
    }
}

fn parse_reply(mut parser: ReplyParser, input: &str) -> Parts {
    let mut reply = Parts::default();
    let mut tokens = input.split(CUT).peekable();
    while let Some(token) = tokens.next() {
        let mut parts = Parts::default();
        parser.push(token, if tokens.peek().is_some() { Progress::GoesOn } else { Progress::Ended }, &mut parts);
        reply.reasoning += &parts.reasoning;
        reply.content += &parts.content;
        for part in parts.calls {
            reply.add_to_call(part);
        }
    }
    reply
}

/// Every byte is passed on in order, and each event as soon as it is whole and no sooner.
pub fn event_streams(input: &[u8]) {
    let mut buffer = EventBuffer::default();
    let mut received = Vec::new();
    let mut sent = Vec::new();
    for chunk in input.split(|&byte| char::from(byte) == CUT) {
        received.extend_from_slice(chunk);
        let events = buffer.push(chunk);
        begins_with_engine_error(&events);
        assert!(events.is_empty() || events.ends_with(b"\n\n") || events.ends_with(b"\n\r\n"));
        sent.extend(events);
        let held = &received[sent.len()..];
        assert!(!held.windows(2).any(|pair| pair == b"\n\n") && !held.windows(3).any(|triple| triple == b"\n\r\n"));
    }
    sent.extend(buffer.finish());
    assert_eq!(sent, received);
}

/// A trace is refused, or has requests in order. Its line ends make no difference.
pub fn traces(input: &str) {
    let read = |text: &str| {
        let rows = trace::parse(text).ok()?;
        Some(Vec::from_iter(rows.iter().map(|row| (row.model.clone(), row.request(rows[0].time)))))
    };
    let requests = read(input);
    if let Some(requests) = &requests {
        assert!(!requests.is_empty() && requests.is_sorted_by_key(|(_, request)| request.arrival));
    }
    if !input.contains('\r') {
        assert_eq!(read(&input.replace('\n', "\r\n")), requests);
    }
}

/// Two quantities are in the order of their values as floats, wherever floats can tell.
pub fn quantities(input: &str) {
    let (first, second) = input.split_once(CUT).unwrap_or((input, "1"));
    let (Ok(first_exact), Ok(second_exact)) = (first.parse::<Quantity>(), second.parse::<Quantity>()) else { return };
    let first_rough = rough_value(first);
    let second_rough = rough_value(second);
    if second_rough - first_rough > 3e-9 + 1e-12 * first_rough.abs() {
        assert!(first_exact < second_exact);
    }
}

fn rough_value(quantity: &str) -> f64 {
    for (power, suffix) in (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        if let Some(number) = quantity.strip_suffix(suffix) {
            return number.parse::<f64>().unwrap() * 1024_f64.powi(power);
        }
    }
    for (power, suffix) in [-3, -2, -1, 1, 2, 3, 4, 5, 6].into_iter().zip("numkMGTPE".chars()) {
        if let Some(number) = quantity.strip_suffix(suffix) {
            return number.parse::<f64>().unwrap() * 1000_f64.powi(power);
        }
    }
    quantity.parse().unwrap()
}
