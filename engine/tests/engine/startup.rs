//! What the binary makes of its flags and of a model's folder.

use std::path::Path;

use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Process, assert_says, engine, failure, read_json, tiny, tiny_copy};

pub fn set(file: &Path, field: &str, value: Value) {
    let mut json: Value = read_json(file);
    json[field] = value;
    std::fs::write(file, json.to_string()).unwrap();
}

/// A tiny model in which the logit of the last token, and no other, is always NaN.
pub fn model_with_a_nan_in_lm_head() -> TempDir {
    let folder = tiny_copy("mistral");
    let file = folder.path().join("model.safetensors");
    let mut bytes = std::fs::read(&file).unwrap();
    let (header_bytes, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let lm_head = header.info("lm_head.weight").unwrap();
    assert_eq!(lm_head.dtype, safetensors::Dtype::BF16);
    let end = size_of::<u64>() + header_bytes + lm_head.data_offsets.1;
    bytes[end - 2..end].copy_from_slice(&0x7fc0u16.to_le_bytes());
    std::fs::write(file, bytes).unwrap();
    folder
}

#[tokio::test]
async fn one_nan_in_the_weights_is_found_before_the_port_opens() {
    let folder = model_with_a_nan_in_lm_head();
    for flags in [&[][..], &["--quantization", "int8"]] {
        assert_says(&failure(engine(folder.path()).args(flags)).await, "its weights may be damaged");
    }
}

#[tokio::test]
async fn a_model_that_cannot_be_served_is_refused_by_name() {
    for (field, value, cause) in [
        ("architectures", json!(["GPT2LMHeadModel"]), "architecture GPT2LMHeadModel is not supported"),
        ("rope_scaling", json!({"type": "dynamic"}), "RoPE type dynamic is not supported"),
        ("quantization_config", json!({"quant_method": "awq"}), "says awq, but no tensor is quantized"),
        ("hidden_act", json!("gelu"), "activation gelu"),
        ("num_attention_heads", json!(0), "num_attention_heads"),
        ("hidden_size", json!(48), "has shape [200, 40], but config.json makes it [200, 48]"),
        ("tie_word_embeddings", json!(false), "no tensor lm_head.weight"),
    ] {
        let folder = tiny_copy("llama3");
        set(&folder.path().join("config.json"), field, value);
        assert_says(&failure(&mut engine(folder.path())).await, cause);
    }
}

#[tokio::test]
async fn a_truncated_file_is_named() {
    let folder = tiny_copy("llama3");
    let weights = std::fs::File::options().write(true).open(folder.path().join("model.safetensors")).unwrap();
    weights.set_len(30_000).unwrap();
    assert_says(&failure(&mut engine(folder.path())).await, "model.safetensors: it is cut short");
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused_at_the_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (flags, cause) in [
        (
            &["--max-model-len", "64", "--num-gpu-blocks-override", "3"][..],
            "holds 48 tokens, less than one context of 64",
        ),
        (&["--kv-cache-memory-bytes", "16KiB"], "holds 32 tokens"),
        (&["--max-model-len", "257"], "this model takes 256"),
        (&["--chat-template", "{% if %}"], "not valid Jinja"),
        (&["--port", &port], "cannot listen on 127.0.0.1"),
    ] {
        assert_says(&failure(tiny("llama3").args(flags)).await, cause);
    }
    assert_says(&failure(&mut engine("/no/such/folder")).await, "neither a folder nor a hub id");
}

#[tokio::test]
async fn an_end_token_that_only_the_generation_config_names_ends_the_reply() {
    let folder = tiny_copy("mistral");
    let case = &read_json::<Value>(&folder.path().join("expected.json"))[0];
    set(&folder.path().join("generation_config.json"), "eos_token_id", json!([2, case["steps"][0]["token"]]));
    let process = Process::start(&mut engine(folder.path())).await;
    for (ignore_eos, reason, tokens) in [(false, "stop", 1), (true, "length", 16)] {
        let reply = process.reply(json!({"prompt": case["prompt"], "temperature": 0, "ignore_eos": ignore_eos})).await;
        assert_eq!(reply["choices"][0]["finish_reason"], reason);
        assert_eq!(reply["usage"]["completion_tokens"], tokens);
    }
}

#[tokio::test]
async fn a_model_without_a_template_chats_only_when_given_one() {
    let chat = json!({"messages": [{"role": "user", "content": "t5 t6"}], "max_tokens": 1});
    let refusal = Process::start(&mut tiny("llama3")).await.post(&chat).await.text().await.unwrap();
    assert_says(&refusal, "no chat template");
    let process = Process::start(tiny("llama3").args(["--chat-template", "t1 {{ messages[0].content }}"])).await;
    assert_eq!(process.reply(chat).await["usage"]["prompt_tokens"], 3);
}

#[tokio::test]
async fn a_served_name_stays_text_in_the_metrics() {
    let process = Process::start(tiny("llama3").args(["--served-model-name", "a\"b\\c", "second"])).await;
    assert_eq!(process.labelled_metric("vllm:num_requests_total", r#"model_name="a\"b\\c""#).await, 0.0);
}

#[tokio::test]
async fn dummy_weights_need_only_a_config() {
    let folder = TempDir::new().unwrap();
    std::fs::copy(crate::support::data("tiny/qwen2/config.json"), folder.path().join("config.json")).unwrap();
    assert_says(&failure(&mut engine(folder.path())).await, "model.safetensors");
    let process = Process::start(engine(folder.path()).args(["--load-format", "dummy"])).await;
    assert_says(&process.log, "the weights are random");
    let reply = process.reply(json!({"prompt": "5 6 seven", "ignore_eos": true})).await;
    assert_eq!(reply["usage"], json!({"prompt_tokens": 3, "completion_tokens": 16, "total_tokens": 19}));
}
