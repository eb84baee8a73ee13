//! Tokenizers of the two common kinds, in which token `n` is the byte `n` and 256 is `<end>`.

use inflight_engine::text::Tokenizer;
use serde_json::{Map, Value, json};

/// As in Llama 3 and Qwen: printable bytes stand for themselves, and the rest for the characters from U+0100 on.
pub fn byte_level() -> Tokenizer {
    let mut stand_ins = '\u{100}'..;
    let printable = |byte: u8| byte.is_ascii_graphic() || (byte > 0xA0 && byte != 0xAD);
    let letters = (0..=255).map(|byte| if printable(byte) { char::from(byte) } else { stand_ins.next().unwrap() });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    build(letters.map(String::from), bytes.clone(), bytes)
}

/// As in Llama 2 and Mistral. Token 257 is the word " word", and a text's first space is dropped.
pub fn byte_fallback() -> Tokenizer {
    let decoder = json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]});
    build((0..=255).map(|byte| format!("<0x{byte:02X}>")), Value::Null, decoder)
}

fn build(bytes: impl Iterator<Item = String>, pre_tokenizer: Value, decoder: Value) -> Tokenizer {
    let vocab: Map<_, _> = bytes.chain(["<end>".into(), "▁word".into()]).zip((0..).map(Value::from)).collect();
    let json = json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
        "added_tokens": [{
            "id": 256, "content": "<end>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }],
        "pre_tokenizer": pre_tokenizer,
        "decoder": decoder,
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json.to_string()).unwrap();
    Tokenizer::load(file.path()).unwrap()
}
