use anyhow::{Context, Result, bail, ensure};
use inflight_crds::PORT;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

/// A URL on the API server, through whose proxy pods and Services are reached.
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
}

impl Endpoint {
    pub(crate) fn new(client: Client, url: String) -> Self {
        Self { client, url }
    }

    /// The HTTP port of a pod or a Service in this namespace.
    pub(crate) fn proxy(&self, plural: &str, name: &str) -> Self {
        Self::new(self.client.clone(), format!("{}/{plural}/{name}:{PORT}/proxy", self.url))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&send(self.client.get(format!("{}{path}", self.url))).await?)?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<String> {
        send(self.client.post(format!("{}{path}", self.url)).json(body)).await
    }

    /// Streams a chat completion from the model served as `chat`. `options` holds any further fields of the request.
    pub async fn chat(&self, prompt: &str, mut options: Value) -> Result<Answer> {
        options["model"] = "chat".into();
        options["messages"] = json!([{"role": "user", "content": prompt}]);
        options["stream"] = true.into();
        options["stream_options"] = json!({"include_usage": true});
        let stream = self.post("/v1/chat/completions", &options).await?;

        let mut answer = Answer::default();
        for data in stream.lines().filter_map(|line| line.strip_prefix("data: ")) {
            if data == "[DONE]" {
                return Ok(answer);
            }
            let chunk: Value = serde_json::from_str(data).with_context(|| format!("a chunk is not JSON: {data}"))?;
            ensure!(chunk.get("error").is_none(), "the stream ended in an error: {chunk}");
            answer.text += chunk["choices"][0]["delta"]["content"].as_str().unwrap_or_default();
            answer.completion_tokens = chunk["usage"]["completion_tokens"].as_u64().unwrap_or(answer.completion_tokens);
        }
        bail!("the stream was cut after {:?}", answer.text)
    }

    /// Streams exactly `tokens` tokens, and fails unless all of them arrive.
    pub async fn generate(&self, tokens: u64) -> Result<()> {
        let answer = self.chat("Tell me a long story.", json!({"max_tokens": tokens, "ignore_eos": true})).await?;
        ensure!(answer.completion_tokens == tokens, "got {} tokens of {tokens}", answer.completion_tokens);
        Ok(())
    }
}

async fn send(request: RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (status, url) = (response.status(), response.url().clone());
    let body = response.text().await.with_context(|| format!("the reply from {url} was cut"))?;
    ensure!(status.is_success(), "{url} answered {status}: {body}");
    Ok(body)
}
