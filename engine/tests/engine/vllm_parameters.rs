//! vLLM's parameters that change the prompt or limit the reply's tokens, and its smaller routes.

use serde_json::{Value, json};

use crate::support::{Process, Script, Server, assert_says, joined_text, merged, tiny};

#[tokio::test]
async fn a_prompt_is_cut_from_the_left_unless_the_request_says_otherwise() {
    let server = Server::start(Script::alphabet()).await;
    let base = json!({"prompt": "a".repeat(300) + "xyz", "max_tokens": 2, "echo": true});
    for (fields, expected) in [
        (json!({"truncate_prompt_tokens": 4}), "axyzab".to_owned()),
        (json!({"truncate_prompt_tokens": 2, "truncation_side": "Right"}), "aabc".to_owned()),
        (json!({"truncate_prompt_tokens": -1}), "a".repeat(251) + "xyzab"),
    ] {
        assert_eq!(server.text(merged(&base, &fields)).await, expected);
    }
    let no_room = json!({"truncate_prompt_tokens": -1, "max_tokens": 256});
    assert_says(&server.refusal(merged(&base, &no_room)).await, "max_tokens leaves none");
    assert_says(&server.refusal(merged(&base, &json!({"truncate_prompt_tokens": 0}))).await, "truncate_prompt_tokens");
}

#[tokio::test]
async fn token_ids_come_with_a_whole_reply_and_with_each_chunk() {
    let server = Server::start(Script::alphabet()).await;
    let body = json!({"prompt": "ab", "max_tokens": 2, "return_token_ids": true});
    let choice = &server.reply(body.clone()).await["choices"][0];
    assert_eq!((&choice["prompt_token_ids"], &choice["token_ids"]), (&json!([97, 98]), &json!([99, 100])));
    let chunks = server.stream(body).await.rest().await;
    let ids: Vec<_> = chunks.iter().map(|chunk| chunk["choices"][0]["token_ids"].clone()).collect();
    assert_eq!((joined_text(&chunks), ids), ("cd".into(), vec![json!([99]), json!([100])]));

    let chat = json!({"messages": [{"role": "u", "content": ""}], "max_tokens": 1, "return_token_ids": true});
    let reply = server.reply(chat).await;
    assert_eq!((&reply["prompt_token_ids"], &reply["choices"][0]["token_ids"]), (&json!(b"[u]:"), &json!([97])));
}

#[tokio::test]
async fn bad_words_and_allowed_ids_limit_what_a_model_says() {
    let process = Process::start(&mut tiny("llama3")).await;
    let base = json!({"prompt": "t5 t6", "max_tokens": 6, "temperature": 0, "ignore_eos": true});
    let words = async |fields: Value| {
        process.text(merged(&base, &fields)).await.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    let free = words(json!({})).await;
    assert!(!words(json!({"bad_words": [free[0]], "repetition_penalty": 1.1})).await.contains(&free[0]));
    // Only a phrase's last token is ruled out.
    let without_phrase = words(json!({"bad_words": [free[..2].join(" ")]})).await;
    assert!(without_phrase[0] == free[0] && without_phrase[1] != free[1], "{free:?} {without_phrase:?}");
    assert_eq!(words(json!({"allowed_token_ids": [7, 9], "bad_words": ["t7"]})).await, ["t9"; 6]);

    for (fields, words) in [
        (json!({"allowed_token_ids": []}), "allowed_token_ids is empty"),
        (json!({"allowed_token_ids": [99999]}), "outside the vocabulary"),
        (json!({"allowed_token_ids": [7], "bad_words": ["t7"]}), "rules out all"),
        (json!({"bad_words": vec!["t7"; 1025]}), "at most 1024"),
    ] {
        assert_says(&process.refusal(merged(&base, &fields)).await, words);
    }
}

#[tokio::test]
async fn one_model_the_tokenizers_settings_and_invocations() {
    let server = Server::start(Script::alphabet()).await;
    assert_eq!(server.get("/v1/models/alias").await.json::<Value>().await.unwrap()["id"], "alias");
    assert_eq!(server.get("/v1/models/org/other").await.status(), 404);
    assert_eq!(server.get("/tokenizer_info").await.status(), 200);

    let invoke = async |body: Value| server.post_to("/invocations", merged(&body, &json!({"max_tokens": 2}))).await;
    assert_eq!(invoke(json!({"prompt": "a"})).await["choices"][0]["text"], "bc");
    assert_eq!(invoke(json!({"messages": [{"role": "u", "content": ""}]})).await["object"], "chat.completion");
    assert_says(&server.refusal_at("/invocations", &json!({"input": "a"})).await, "a model that generates text");
    assert_says(&server.refusal_at("/invocations", &json!({})).await, "expected one of the fields");
}
