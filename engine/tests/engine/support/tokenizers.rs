//! Tokenizers of the two common kinds, in which token `n` is the byte `n` and 256 is `<end>`.

use inflight_engine::text::Tokenizer;
use serde_json::{Map, Value, json};

/// As in Llama 3 and Qwen: printable bytes stand for themselves, and the rest for the characters from U+0100 on.
pub fn byte_level() -> Tokenizer {
    with_special("▁word")
}

/// The same, and token 257 is this special token. One that begins with ▁ is an ordinary word.
pub fn with_special(token: &str) -> Tokenizer {
    let mut stand_ins = '\u{100}'..;
    let printable = |byte: u8| byte.is_ascii_graphic() || (byte > 0xA0 && byte != 0xAD);
    let letters = (0..=255).map(|byte| if printable(byte) { char::from(byte) } else { stand_ins.next().unwrap() });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    build(letters.map(String::from), token, bytes.clone(), bytes)
}

/// As in Llama 2 and Mistral. Token 257 is the word " word", and a text's first space is dropped.
pub fn byte_fallback() -> Tokenizer {
    let decoder = json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]});
    build((0..=255).map(|byte| format!("<0x{byte:02X}>")), "▁word", Value::Null, decoder)
}

fn build(bytes: impl Iterator<Item = String>, last: &str, pre_tokenizer: Value, decoder: Value) -> Tokenizer {
    let vocab: Map<_, _> = bytes.chain(["<end>".into(), last.into()]).zip((0..).map(Value::from)).collect();
    let special = |(id, content)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let specials = [(256, "<end>"), (257, last)].into_iter().filter(|(_, content)| !content.starts_with('▁'));
    let json = json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
        "added_tokens": specials.map(special).collect::<Value>(),
        "pre_tokenizer": pre_tokenizer,
        "decoder": decoder,
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json.to_string()).unwrap();
    Tokenizer::load(file.path()).unwrap()
}
