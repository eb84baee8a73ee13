use anyhow::{Context, Result, bail, ensure};
use futures::{AsyncBufReadExt, TryStreamExt};
use http::Request;
use inflight_crds::PORT;
use kube::Client;
use serde_json::{Value, json};

/// The HTTP port of a pod or a Service.
#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    prefix: String,
}

/// A streamed reply that ran to its end.
#[derive(Debug, Default)]
pub struct Answer {
    pub text: String,
    pub completion_tokens: u64,
}

impl Endpoint {
    pub(crate) fn new(client: &Client, plural: &str, name: &str) -> Self {
        let prefix = format!("/api/v1/namespaces/{}/{plural}/{name}:{PORT}/proxy", client.default_namespace());
        Self { client: client.clone(), prefix }
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.client.request(Request::get(format!("{}{path}", self.prefix)).body(Vec::new())?).await?)
    }

    pub async fn post(&self, path: &str, body: &str) -> Result<String> {
        Ok(self.client.request_text(self.post_request(path, body)?).await?)
    }

    /// Streams a chat completion from the model served as `chat`. `options` holds any further fields of the request.
    pub async fn chat(&self, prompt: &str, mut options: Value) -> Result<Answer> {
        options["model"] = "chat".into();
        options["messages"] = json!([{"role": "user", "content": prompt}]);
        options["stream"] = true.into();
        options["stream_options"] = json!({"include_usage": true});
        let request = self.post_request("/v1/chat/completions", &options.to_string())?;
        let mut lines = Box::pin(self.client.request_stream(request).await?.lines());

        let mut answer = Answer::default();
        while let Some(line) = lines.try_next().await? {
            let Some(data) = line.strip_prefix("data: ") else { continue };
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

    fn post_request(&self, path: &str, body: &str) -> Result<Request<Vec<u8>>> {
        Ok(Request::post(format!("{}{path}", self.prefix))
            .header("content-type", "application/json")
            .body(body.into())?)
    }
}
