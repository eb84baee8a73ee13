//! Reads a streamed chat completion, and sums up its latencies.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use eventsource_stream::Eventsource;
use futures::StreamExt;
use futures::stream::LocalBoxStream;
use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper::body::{Body, Bytes};
use serde::Deserialize;

use crate::text::{count, duration};

const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Reply {
    /// The data of each event.
    events: LocalBoxStream<'static, Result<String>>,
    sent_at: Instant,
    /// When each part came, as seen from here.
    arrivals: Vec<Instant>,
    was_cut: bool,
    usage: Option<Usage>,
    metrics: Metrics,
}

#[derive(Debug, PartialEq)]
pub struct ReplyPart {
    pub reasoning: String,
    pub text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Vec<Choice>,
    usage: Option<Usage>,
    metrics: Option<Metrics>,
    error: Option<ErrorDetail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    delta: Delta,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    reasoning: Option<String>,
    /// What older releases of vLLM call that.
    reasoning_content: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    completion_tokens: u32,
}

/// The engine's own record. vLLM has none of these.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Metrics {
    arrival_to_first_token_ms: Option<f64>,
    itl_p50_ms: Option<f64>,
    itl_max_ms: Option<f64>,
    hand_overs: u32,
}

#[derive(Deserialize)]
struct ErrorDetail {
    message: String,
}

impl Reply {
    pub async fn read<B>(response: Response<B>, sent_at: Instant) -> Result<Self>
    where
        B: Body<Data = Bytes> + 'static,
        B::Error: std::error::Error + Send + Sync,
    {
        let status = response.status();
        if !status.is_success() {
            let body =
                Limited::new(response.into_body(), MAX_ERROR_BYTES).collect().await.unwrap_or_default().to_bytes();
            let detail = serde_json::from_slice::<Chunk>(&body).ok().and_then(|chunk| chunk.error);
            bail!(
                "it answered {status}: {}",
                detail.map_or_else(|| String::from_utf8_lossy(&body).into(), |it| it.message)
            );
        }
        let events = response.into_body().into_data_stream().eventsource();
        let events =
            events.map(|event| event.map(|event| event.data).map_err(|error| anyhow!("the reply broke off: {error}")));
        Ok(Self {
            events: events.boxed_local(),
            sent_at,
            arrivals: Vec::new(),
            was_cut: false,
            usage: None,
            metrics: Metrics::default(),
        })
    }

    /// `None` at the reply's end.
    pub async fn next_part(&mut self) -> Result<Option<ReplyPart>> {
        loop {
            let data = self.events.next().await.context("the reply broke off")??;
            if data == "[DONE]" {
                return Ok(None);
            }
            let chunk: Chunk = serde_json::from_str(&data).context("the reply is no chat completion")?;
            if let Some(error) = chunk.error {
                bail!("the reply failed: {}", error.message);
            }
            self.usage = chunk.usage.or(self.usage.take());
            if let Some(metrics) = chunk.metrics {
                self.metrics = metrics;
            }
            let Some(Choice { delta, finish_reason }) = chunk.choices.into_iter().next() else { continue };
            self.was_cut |= finish_reason.as_deref() == Some("length");
            let reasoning = delta.reasoning.or(delta.reasoning_content).unwrap_or_default();
            let text = delta.content.unwrap_or_default();
            if !reasoning.is_empty() || !text.is_empty() {
                self.arrivals.push(Instant::now());
                return Ok(Some(ReplyPart { reasoning, text }));
            }
        }
    }

    pub fn summary(&self) -> String {
        let from_ms = |ms: Option<f64>| Duration::try_from_secs_f64(ms? / 1000.0).ok();
        let mut parts = Vec::new();
        if let Some(first) = self.arrivals.first() {
            let in_engine = from_ms(self.metrics.arrival_to_first_token_ms);
            let in_engine = in_engine.map(|time| format!(" ({} in the engine)", duration(time))).unwrap_or_default();
            parts.push(format!("first token {}{in_engine}", duration(*first - self.sent_at)));
        }
        if let Some((median, worst)) =
            from_ms(self.metrics.itl_p50_ms).zip(from_ms(self.metrics.itl_max_ms)).or(self.gaps_seen())
        {
            parts.push(format!("between tokens {}, at worst {}", duration(median), duration(worst)));
        }
        parts.extend(self.usage.as_ref().map(|usage| count(usage.completion_tokens, "token")));
        if self.was_cut {
            parts.push("cut at the limit".into());
        }
        if self.metrics.hand_overs > 0 {
            parts.push(format!("changed engine {}", count(self.metrics.hand_overs, "time")));
        }
        parts.join("; ")
    }

    /// The median and the longest.
    fn gaps_seen(&self) -> Option<(Duration, Duration)> {
        let mut gaps: Vec<Duration> = self.arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_unstable();
        Some((*gaps.get(gaps.len() / 2)?, *gaps.last()?))
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    async fn read(status: u16, events: &[&str]) -> Result<(String, String)> {
        let prefix = if status == 200 { "data: " } else { "" };
        let body: String = events.iter().map(|data| format!("{prefix}{data}\n\n")).collect();
        let mut reply = Reply::read(Response::builder().status(status).body(Full::from(body))?, Instant::now()).await?;
        let mut text = String::new();
        while let Some(part) = reply.next_part().await? {
            text += &part.text;
        }
        Ok((text, reply.summary()))
    }

    const HELLO: &str = r#"{"choices": [{"delta": {"content": "Hello", "reasoning": null}}], "usage": null}"#;

    #[tokio::test]
    async fn the_summary_has_the_engines_own_latencies() {
        let last = r#"{"choices": [{"delta": {"content": "!"}, "finish_reason": "length"}]}"#;
        let record = r#"{"choices": [], "usage": {"completion_tokens": 2},
            "metrics": {"arrival_to_first_token_ms": 45.2, "itl_p50_ms": 9.1, "itl_max_ms": 310, "hand_overs": 1}}"#;
        let (text, summary) = read(200, &[HELLO, last, &record.replace('\n', ""), "[DONE]"]).await.unwrap();
        assert_eq!(text, "Hello!");
        let expected = "(45 ms in the engine); between tokens 9.1 ms, at worst 310 ms; 2 tokens; cut at the limit; changed engine 1 time";
        assert!(summary.ends_with(expected), "{summary}");
    }

    #[tokio::test]
    async fn a_reply_that_is_refused_fails_or_stops_short_is_an_error() {
        let error = r#"{"error": {"message": "the prompt is too long"}}"#;
        for (status, events, expected) in [
            (400, &[error][..], "it answered 400 Bad Request: the prompt is too long"),
            (200, &[HELLO, error, "[DONE]"], "the reply failed: the prompt is too long"),
            (200, &[HELLO], "the reply broke off"),
        ] {
            assert_eq!(read(status, events).await.unwrap_err().to_string(), expected);
        }
    }
}
