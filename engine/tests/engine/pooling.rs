//! Embeddings and scores over HTTP, on a model whose steps the test lets through. `transformers/` checks the numbers.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use clap::Parser;
use inflight_engine::frontend::ModelInfo;
use inflight_engine::model::{PoolingExecutor, PoolingInput, PoolingOutput, PoolingSettings};
use inflight_engine::pooling::{Pooler, PoolingModel};
use inflight_engine::runner::Limits;
use inflight_engine::runner::pooling::{LastTokenPooling, PoolingEngine, PoolingEngineParts};
use inflight_engine::stats::{FinishReason, FinishedRequestStats};
use inflight_engine::text::TruncationSide;
use inflight_flags::ApiArgs;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Client, LIMITS, Script, assert_says, eventually, tokenizers};

const EMBEDDINGS: &str = "/v1/embeddings";

/// An input's vector is its length and its first token. A first token of `!` gives no number.
struct GatedModel {
    permits: mpsc::Receiver<()>,
    steps: Arc<Mutex<Vec<Vec<usize>>>>,
    time: Script,
}

impl PoolingExecutor for GatedModel {
    fn pool(&mut self, inputs: Vec<PoolingInput>, _: &dyn Fn(usize) -> bool) -> anyhow::Result<Vec<Vec<f32>>> {
        self.steps.lock().push(inputs.iter().map(|input| input.tokens.len()).collect());
        self.permits.recv()?;
        self.time.pass(10);
        let first = |input: &PoolingInput| if input.tokens[0] == 33 { f32::NAN } else { input.tokens[0] as f32 };
        Ok(inputs.iter().map(|input| vec![input.tokens.len() as f32, first(input)]).collect())
    }
}

struct Server {
    client: Client,
    permits: mpsc::Sender<()>,
    /// The lengths of the inputs of each step that has begun.
    steps: Arc<Mutex<Vec<Vec<usize>>>>,
    records: Arc<Mutex<Vec<FinishedRequestStats>>>,
}

impl Server {
    /// It runs two calls at once, in steps of 10 tokens.
    async fn start(flags: &[&str]) -> Self {
        let ((permits, receiver), steps, time) = (mpsc::channel(), Arc::default(), Script::alphabet());
        let records = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&records);
        let engine = PoolingEngine::start(PoolingEngineParts {
            model_name: "embed".into(),
            clock: time.clock(),
            executor: Box::new(GatedModel { permits: receiver, steps: Arc::clone(&steps), time }),
            limits: Limits { max_model_len: 8, max_num_seqs: 2, max_num_batched_tokens: 10, ..LIMITS },
            sinks: vec![Box::new(move |record, _| sink.lock().push(record.clone()))],
        });
        let model = PoolingModel {
            info: ModelInfo { names: vec!["embed".into()], vocab_size: 258, ..ModelInfo::default() },
            tokenizer: Arc::new(tokenizers::byte_level()),
            settings: PoolingSettings {
                output: PoolingOutput::Embedding { size: 2, default_dimensions: 2, normalizes: false },
                max_seq_length: None,
                lowers_case: false,
                default_prompt: String::new(),
                prompts: Default::default(),
            },
            truncation_side: TruncationSide::Right,
            has_token_types: false,
        };
        let options = ApiArgs::parse_from(["test"].iter().chain(flags));
        let server = inflight_engine::api::server(Pooler::new(engine.unwrap(), model, Arc::default(), options));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        tokio::spawn(server.unwrap().run(listener, std::future::pending(), std::future::pending()));
        Self { client, permits, steps, records }
    }

    fn allow(&self, steps: usize) {
        (0..steps).for_each(|_| self.permits.send(()).unwrap());
    }

    /// Returns once `/load` has these counts.
    async fn send(&self, input: Value, counts: [u64; 3]) -> tokio::task::JoinHandle<Value> {
        let client = self.client.clone();
        let reply = tokio::spawn(async move { client.post_to(EMBEDDINGS, json!({"input": input})).await });
        self.client.counts_become(counts).await;
        reply
    }

    async fn reaches_step(&self, step: usize) {
        eventually("the step", async || self.steps.lock().len() == step).await;
    }
}

fn vectors(reply: &Value) -> Value {
    reply["data"].as_array().unwrap().iter().map(|entry| entry["embedding"].clone()).collect()
}

#[tokio::test]
async fn calls_share_steps_count_once_each_and_leave_their_latencies() {
    let server = Server::start(&[]).await;
    let large = server.send(json!(["aaaa", "bbbb", "ccc", "dddddd"]), [1, 1, 0]).await;
    server.reaches_step(1).await;
    let query = server.send(json!("qq"), [2, 1, 1]).await;
    server.allow(3);
    assert_eq!(vectors(&query.await.unwrap()), json!([[2.0, 113.0]]));
    assert_eq!(vectors(&large.await.unwrap()), json!([[4.0, 97.0], [4.0, 98.0], [3.0, 99.0], [6.0, 100.0]]));
    assert_eq!(*server.steps.lock(), [vec![4, 4], vec![3, 2], vec![6]]);
    server.client.counts_become([0, 0, 0]).await;

    let of = |record: &FinishedRequestStats| (record.num_prompt_tokens, record.queued_time, record.e2e_latency);
    let ms = Duration::from_millis;
    assert_eq!(Vec::from_iter(server.records.lock().iter().map(of)), [(2, ms(10), ms(20)), (17, ms(0), ms(30))]);
    assert_eq!(server.client.metric("vllm:e2e_request_latency_seconds_count").await, 2.0);
    assert_eq!(server.client.metric("vllm:prompt_tokens_total").await, 19.0);
}

#[tokio::test]
async fn a_hang_up_leaves_the_counts_at_once_and_its_other_inputs_are_not_computed() {
    let server = Server::start(&[]).await;
    let socket = server.client.open_at("/v1/rerank", &json!({"query": "q", "documents": vec!["aaaaaaaa"; 9]})).await;
    server.reaches_step(1).await;
    drop(socket);
    server.client.counts_become([0, 0, 0]).await;
    let next = server.send(json!("b"), [1, 0, 1]).await;
    server.allow(2);
    next.await.unwrap();
    assert_eq!(*server.steps.lock(), [vec![1, 8], vec![1]]);
    assert_eq!(server.records.lock()[0].finish_reason, FinishReason::Abort);
}

#[test]
fn a_decoder_gives_up_an_abandoned_input_between_its_chunks() {
    let mut model = LastTokenPooling::new(Box::new(Script::alphabet()), LIMITS);
    let input = PoolingInput { tokens: vec![97; 200], second_text_start: None };
    assert_eq!(model.pool(vec![input], &|_| true).unwrap(), [[0.0; 0]]);
}

#[tokio::test]
async fn an_output_that_is_no_number_fails_only_its_own_call() {
    let server = Server::start(&[]).await;
    server.allow(2);
    let failed = server.client.post_to(EMBEDDINGS, json!({"input": ["a", "!"]})).await;
    assert_says(failed["error"]["message"].as_str().unwrap(), "not finite");
    assert_eq!(vectors(&server.client.post_to(EMBEDDINGS, json!({"input": "a"})).await), json!([[1.0, 97.0]]));
}

#[tokio::test]
async fn bad_input_is_refused_by_its_name() {
    let server = Server::start(&["--max-num-queued-tokens", "20"]).await;
    for (path, body, words) in [
        (EMBEDDINGS, json!({"input": []}), "input is empty"),
        (EMBEDDINGS, json!({"input": {"text": "a"}}), "input: expected a string, token ids, or a list"),
        (EMBEDDINGS, json!({"input": ["a", ""]}), "input has an entry with no tokens"),
        (EMBEDDINGS, json!({"input": vec!["a"; 2049]}), "2048"),
        (EMBEDDINGS, json!({"input": vec!["aaaaaaaa"; 3]}), "input has more than 20 tokens"),
        (EMBEDDINGS, json!({"input": [999], "add_special_tokens": false}), "outside the vocabulary"),
        (EMBEDDINGS, json!({"input": "a", "encoding_format": "hex"}), "encoding_format must be"),
        (EMBEDDINGS, json!({"input": "a", "input_type": "query"}), "takes it as prompt_name"),
        ("/rerank", json!({"query": "a", "documents": ["b", 3]}), "documents[1]"),
        ("/score", json!({"text_1": ["a", "b"], "text_2": ["c", "d", "e"]}), "text_1 has 2 texts and text_2 has 3"),
        ("/v1/completions", json!({"prompt": "a"}), "`embed` is an embedding model"),
    ] {
        assert_says(&server.client.refusal_at(path, &body).await, words);
    }
    assert!(server.steps.lock().is_empty());
}

#[tokio::test]
async fn the_bytes_of_replies() {
    let server = Server::start(&[]).await;
    server.allow(100);
    let mut text = String::new();
    for (path, mut body) in [
        (EMBEDDINGS, json!({"input": ["a", "bc"]})),
        (EMBEDDINGS, json!({"input": "a", "encoding_format": "base64", "return_metrics": true})),
        (EMBEDDINGS, json!({"input": "abcdefghijk", "truncation_side": "left"})),
        ("/v1/rerank", json!({"query": "a", "documents": ["aaaaaaaa", {"text": "a"}]})),
        ("/v2/rerank", json!({"query": "a", "documents": ["aaaaaaaa", "a"], "top_k": 1, "return_documents": false})),
        ("/invocations", json!({"queries": "a", "documents": ["a"]})),
    ] {
        text += &format!("> {path} {body}\n");
        body["request_id"] = "ID".into();
        let mut reply = server.client.post_to(path, body).await;
        reply["created"] = 0.into();
        text += &format!("{reply}\n");
    }
    let document: Value = server.client.get("/openapi.json").await.json().await.unwrap();
    insta::assert_snapshot!(format!("{text}{:?}", Vec::from_iter(document["paths"].as_object().unwrap().keys())));
}
