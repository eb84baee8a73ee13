//! Templates and decoding.

use std::sync::Arc;

use inflight_engine::text::{ChatTemplate, IncrementalDecoder};
use serde_json::{Value, json};

use crate::support::{data, read_json, tokenizers};

#[test]
fn templates_render_the_bytes_that_transformers_gives() {
    let cases: Vec<Value> = read_json(&data("templates.json"));
    assert!(!cases.is_empty());
    for case in cases {
        let tokens = [("bos_token", "<s>"), ("eos_token", "</s>")].map(|(name, text)| (name.into(), text.into()));
        let template = ChatTemplate::new(case["template"].as_str().unwrap(), tokens.into()).unwrap();
        let variables = json!({"messages": case["messages"], "add_generation_prompt": true, "tools": null});
        assert_eq!(template.render(&variables).unwrap(), case["text"].as_str().unwrap());
    }
}

#[test]
fn a_template_that_runs_away_is_stopped() {
    let source = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let error = ChatTemplate::new(source, Default::default()).unwrap().render(&json!({})).unwrap_err();
    assert!(error.to_string().contains("did not finish"), "{error}");
}

#[test]
fn the_first_word_after_a_prompt_keeps_its_space() {
    let tokenizer = Arc::new(tokenizers::byte_fallback());
    for prompt in [&[257][..], &[257, 256], &[0xC3, 0xA9]] {
        assert_eq!(IncrementalDecoder::new(Arc::clone(&tokenizer), prompt, true).push(257), " word");
    }
    assert_eq!(tokenizer.token_text(257), " word");
}

#[test]
fn a_stray_byte_spoils_only_itself_and_a_character_cut_short_is_dropped() {
    for tokenizer in [tokenizers::byte_level(), tokenizers::byte_fallback()] {
        let mut decoder = IncrementalDecoder::new(Arc::new(tokenizer), &[97], true);
        let text: String = [98, 0xFF, 257, 99, 0xF0, 0x9F].map(|token| decoder.push(token)).concat() + &decoder.flush();
        assert_eq!(text.replace('▁', " "), "b\u{FFFD} wordc");
    }
}

#[test]
fn an_endless_run_of_stray_bytes_is_let_through_and_skipped_tokens_split_no_character() {
    let mut decoder = IncrementalDecoder::new(Arc::new(tokenizers::byte_level()), &[97], true);
    assert_eq!((0..128).map(|_| decoder.push(0xFF)).collect::<String>(), "\u{FFFD}".repeat(128));
    let tokens = [256; 200].into_iter().chain([0xC3, 256, 0xA9]);
    assert_eq!(tokens.map(|token| decoder.push(token)).collect::<String>(), "é");
}
