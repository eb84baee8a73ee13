//! What a journal can and cannot make an engine do, and what makes two engines differ.

use bytes::BytesMut;
use inflight_protocol::resuming::{Frame, HAND_OVER_PATH, JOURNAL_BYTES_HEADER, KEY_HEADER};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::Gateway;
use super::link::{CALL_HEADER, Cut};
use crate::support::{Client, Process, Script, Server, assert_says, data, engine, merged, tiny_copy};

/// A file's name, and what is done to its bytes.
type FileChange = (&'static str, fn(&mut Vec<u8>));

const KEY: &str = "--hand-over-key=sesame";

fn request() -> Value {
    json!({"prompt": "a", "max_tokens": 10, "stream": true})
}

/// Its status and its body.
async fn resume(server: &Client, body: &Value, journal: &[u8], key: &str) -> (u16, Vec<u8>) {
    let request = server.http.post(server.url("/v1/completions"));
    let request = request.header(JOURNAL_BYTES_HEADER, journal.len()).header(KEY_HEADER, key);
    let response = request.body([body.to_string().as_bytes(), journal].concat()).send().await.unwrap();
    (response.status().as_u16(), response.bytes().await.unwrap().into())
}

/// Of the reply to [`request`], after five tokens.
async fn journal_from(engine: &Client) -> Vec<u8> {
    let mut frames = BytesMut::from(&resume(engine, &request(), &[], "sesame").await.1[..]);
    (0..6).flat_map(|_| Frame::decode(&mut frames).unwrap().unwrap().journal).collect()
}

#[tokio::test]
async fn a_client_can_neither_get_a_journal_nor_send_one() {
    let engine = Server::with_flags(Script::alphabet(), &[KEY]).await;
    let gateway = Gateway::start(&[&engine], &[KEY]).await;
    let journal = journal_from(&engine).await;
    assert_eq!(resume(&engine, &request(), &journal, "sesame").await.0, 200);

    // Through a gateway not even the right key helps.
    for (server, key) in [(&*engine, "guess"), (&*gateway, "sesame")] {
        let (status, body) = resume(server, &request(), &[], key).await;
        assert!(status == 200 && body.starts_with(b"data: {"));
        assert_eq!(resume(server, &request(), &journal, key).await.0, 400);
    }
    for ticket in ["1", "x"] {
        let response = engine.http.post(engine.url(&format!("{HAND_OVER_PATH}/{ticket}"))).send().await.unwrap();
        assert_eq!(response.status(), 404);
    }
}

#[tokio::test]
async fn a_gateway_with_the_key_resumes_and_one_without_it_still_serves() {
    let engine = Server::with_flags(Script::alphabet(), &[KEY]).await;
    for (flags, hand_overs) in [(&[KEY][..], 1), (&[], 0)] {
        let gateway = Gateway::start(&[&engine], flags).await;
        gateway.cuts.plan("call", &[Cut { num_frames: 3, share_of_next: 0.0 }]);
        let body = json!({"prompt": "a", "max_tokens": 4, "return_metrics": true});
        let reply: Value = gateway.post_with(&body, (CALL_HEADER, "call")).await.json().await.unwrap();
        assert_eq!(
            (&reply["choices"][0]["text"], &reply["metrics"]["hand_overs"]),
            (&json!("bcde"), &json!(hand_overs))
        );
    }
}

#[tokio::test]
async fn a_journal_fits_only_its_own_request_and_model_and_passes_no_limit() {
    let engine = Server::with_flags(Script::alphabet(), &[KEY]).await;
    let journal = journal_from(&engine).await;
    for change in [json!({"prompt": "b"}), json!({"max_tokens": 3}), json!({"stop": "cd"})] {
        let (status, body) = resume(&engine, &merged(&request(), &change), &journal, "sesame").await;
        assert_eq!(status, 409, "{change}");
        assert_says(str::from_utf8(&body).unwrap(), "would have written it differently");
    }
    for (flag, expected) in [("--tool-call-parser=mistral", 409), ("--api-key=k", 401)] {
        let other = Server::with_flags(Script::alphabet(), &[KEY, flag]).await;
        assert_eq!(resume(&other, &request(), &journal, "sesame").await.0, expected, "{flag}");
    }
}

#[tokio::test]
async fn a_resumed_reply_fits_a_queue_that_its_request_fits_and_is_refused_by_a_full_one() {
    let journal = journal_from(&*Server::with_flags(Script::alphabet(), &[KEY]).await).await;
    let small = Server::with_flags(Script::alphabet(), &[KEY, "--max-num-queued-tokens=1"]).await;
    assert_eq!(resume(&small, &request(), &journal, "sesame").await.0, 200);
    let full = Server::with_flags(Script::alphabet().paused(), &[KEY, "--max-num-queued-reqs=1"]).await;
    let _caller = full.open(&request()).await;
    full.counts_become([1, 1, 0]).await;
    assert_eq!(resume(&full, &request(), &journal, "sesame").await.0, 503);
}

#[tokio::test]
async fn a_damaged_journal_is_refused_or_gives_a_reply_and_harms_no_engine() {
    let engine = Server::with_flags(Script::alphabet(), &[KEY]).await;
    let journal = journal_from(&engine).await;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    for position in 0..journal.len() {
        let mut changed = journal.clone();
        changed[position] = random.random();
        for damaged in [&changed, &journal[..=position]] {
            let (status, _) = resume(&engine, &request(), damaged, "sesame").await;
            assert!([200, 409].contains(&status), "{status} at byte {position}");
        }
    }
    engine.counts_become([0, 0, 0]).await;
    assert_eq!(engine.text(json!({"prompt": "a", "max_tokens": 2})).await, "bc");
}

#[tokio::test]
async fn the_fingerprint_changes_with_any_weight_the_tokenizer_or_the_template_and_not_with_capacity() {
    let fingerprint = async |change: Option<FileChange>, flags: &[&str]| {
        let folder = tiny_copy("llama3");
        if let Some((name, change)) = change {
            let mut bytes = std::fs::read(folder.path().join(name)).unwrap();
            change(&mut bytes);
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        let process = Process::start(engine(folder.path()).arg("--served-model-name=m").args(flags)).await;
        process.load().await["fingerprint"].as_str().unwrap().to_owned()
    };
    let original = fingerprint(None, &[]).await;
    assert_eq!(fingerprint(None, &["--max-num-seqs=3", "--seed=5", "--no-enable-prefix-caching"]).await, original);

    let flip_one_bit = |bytes: &mut Vec<u8>| *bytes.iter_mut().nth_back(3).unwrap() ^= 1;
    assert_ne!(fingerprint(Some(("model.safetensors", flip_one_bit)), &[]).await, original);
    assert_ne!(fingerprint(Some(("tokenizer.json", |bytes| bytes.push(b' '))), &[]).await, original);
    for flag in ["--chat-template={{ messages }}", "--quantization=fp8", "--max-model-len=64"] {
        assert_ne!(fingerprint(None, &[flag]).await, original, "{flag}");
    }
}

#[tokio::test]
async fn a_reply_does_not_go_on_under_another_adapter_of_the_same_name() {
    let start = async |source: &str| {
        let module = format!("mine={}", data("adapters").join(source).display());
        Process::start(crate::support::tiny("qwen2").args([KEY, "--enable-lora", "--lora-modules", &module])).await
    };
    let (sql, poem) = tokio::join!(start("sql"), start("poem"));
    let body = json!({"model": "mine", "prompt": [5], "max_tokens": 8, "stream": true});
    let mut frames = BytesMut::from(&resume(&sql, &body, &[], "sesame").await.1[..]);
    let journal = Frame::decode(&mut frames).unwrap().unwrap().journal;
    assert_eq!(resume(&sql, &body, &journal, "sesame").await.0, 200);
    assert_eq!(resume(&poem, &body, &journal, "sesame").await.0, 409);
}
