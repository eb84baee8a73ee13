use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use inflight_crds::PORT;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::{Value, json};

/// A server's base URL, which for pods and Services is on the API server's proxy.
#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    url: String,
}

/// A streamed reply that ran to its end.
#[derive(Debug, Default)]
pub struct Answer {
    pub text: String,
    pub completion_tokens: u64,
    pub prompt_tokens: u64,
    /// Reported under `--enable-prompt-tokens-details`.
    pub cached_tokens: u64,
    pub time_to_first_token: Duration,
    /// Between two chunks, as the client saw it.
    pub longest_gap: Duration,
    /// These two are from the engine, under `return_metrics`.
    pub hand_overs: u64,
    pub inter_token_latencies_ms: Vec<f64>,
    last_chunk_at: Duration,
}

impl Endpoint {
    pub fn new(client: Client, url: String) -> Self {
        Self { client, url }
    }

    /// The HTTP port of a pod or a Service in this namespace.
    pub(crate) fn proxy(&self, plural: &str, name: &str) -> Self {
        Self::new(self.client.clone(), format!("{}/{plural}/{name}:{PORT}/proxy", self.url))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&send(self.client.get(format!("{}{path}", self.url))).await?.text().await?)?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<String> {
        Ok(send(self.client.post(format!("{}{path}", self.url)).json(body)).await?.text().await?)
    }

    /// Streams a chat completion from the model served as `chat`. `options` holds any further fields of the request.
    pub async fn chat(&self, prompt: &str, options: Value) -> Result<Answer> {
        self.chat_with_history(&[json!({"role": "user", "content": prompt})], options).await
    }

    pub async fn chat_with_history(&self, messages: &[Value], mut options: Value) -> Result<Answer> {
        options["model"] = "chat".into();
        options["messages"] = messages.into();
        options["stream"] = true.into();
        options["stream_options"] = json!({"include_usage": true});
        let start = Instant::now();
        let mut response = send(self.client.post(format!("{}/v1/chat/completions", self.url)).json(&options)).await?;

        let mut answer = Answer::default();
        let mut unread = Vec::new();
        let mut done = false;
        while let Some(bytes) = response.chunk().await.with_context(|| answer.cut_message())? {
            unread.extend(bytes);
            let whole_lines = unread.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
            let lines = String::from_utf8(unread.drain(..whole_lines).collect())?;
            for data in lines.lines().filter_map(|line| line.strip_prefix("data: ")) {
                match data {
                    "[DONE]" => done = true,
                    chunk => answer.add(chunk, start.elapsed())?,
                }
            }
        }
        ensure!(done, answer.cut_message());
        Ok(answer)
    }

    /// Streams a reply from a pool's model `scripted-STEP`, and fails unless it counts in that step from start to end.
    pub async fn count(&self, step: usize, tokens: usize) -> Result<Answer> {
        let answer = self.chat("1", json!({"max_tokens": tokens, "return_metrics": true})).await?;
        let expected = Vec::from_iter((1..=tokens).map(|index| (index * step % 1000).to_string()));
        ensure!(answer.text.split_whitespace().eq(&expected), "{} answered {:?}", self.url, answer.text);
        Ok(answer)
    }

    /// Streams exactly `tokens` tokens, and fails unless all of them arrive.
    pub async fn generate(&self, tokens: u64) -> Result<()> {
        let answer = self.chat("Tell me a long story.", json!({"max_tokens": tokens, "ignore_eos": true})).await?;
        ensure!(answer.completion_tokens == tokens, "got {} tokens of {tokens}", answer.completion_tokens);
        Ok(())
    }
}

impl Answer {
    fn add(&mut self, chunk: &str, elapsed: Duration) -> Result<()> {
        let chunk: Value = serde_json::from_str(chunk).with_context(|| format!("a chunk is not JSON: {chunk}"))?;
        ensure!(chunk.get("error").is_none(), "an error event came after {} bytes of text: {chunk}", self.text.len());
        if self.text.is_empty() {
            self.time_to_first_token = elapsed;
        } else {
            self.longest_gap = self.longest_gap.max(elapsed - self.last_chunk_at);
        }
        self.last_chunk_at = elapsed;
        if let Some(metrics) = chunk.get("metrics") {
            self.hand_overs = metrics["hand_overs"].as_u64().unwrap_or(0);
            self.inter_token_latencies_ms = serde_json::from_value(metrics["inter_token_latencies_ms"].clone())?;
        }
        self.text += chunk["choices"][0]["delta"]["content"].as_str().unwrap_or_default();
        let count = |path: &str| chunk.pointer(&format!("/usage/{path}")).and_then(Value::as_u64).unwrap_or(0);
        // Usage comes in the last chunk.
        self.completion_tokens = count("completion_tokens");
        self.prompt_tokens = count("prompt_tokens");
        self.cached_tokens = count("prompt_tokens_details/cached_tokens");
        Ok(())
    }

    fn cut_message(&self) -> String {
        format!("the stream was cut after {} bytes of text", self.text.len())
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    let status = response.status();
    let url = response.url().clone();
    ensure!(status.is_success(), "{url} answered {status}: {}", response.text().await?);
    Ok(response)
}
