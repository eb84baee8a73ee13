//! Made-up requests that come at random moments, whatever the replies to the earlier ones do.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use inflight_e2e::{Answer, Endpoint};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::measure::{Times, log_uniform, words};

pub struct Arrival {
    pub second: f64,
    pub prompt: String,
    pub tokens: usize,
}

/// A stretch of time with Poisson arrivals.
pub struct Phase {
    pub seconds: f64,
    pub arrivals_per_second: f64,
}

pub fn generate(seed: u64, phases: &[Phase], longest_prompt: f64, longest_reply: f64) -> Vec<Arrival> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut arrivals = Vec::new();
    let mut second = 0.0;
    let mut phase_end = 0.0;
    for phase in phases {
        phase_end += phase.seconds;
        while second < phase_end {
            let prompt_tokens = log_uniform(&mut random, 32.0, longest_prompt);
            let prompt = words(&mut random, prompt_tokens);
            let tokens = log_uniform(&mut random, 16.0, longest_reply);
            arrivals.push(Arrival { second, prompt, tokens });
            let exponential_gap = -(1.0 - random.random::<f64>()).ln() / phase.arrivals_per_second;
            second += exponential_gap;
        }
    }
    arrivals
}

/// Sends each at its moment, and returns their times to first token.
pub async fn send(arrivals: &[Arrival], service: &Endpoint, start: Instant) -> Result<Times> {
    Ok(first_tokens(&answers(arrivals, service, start).await?))
}

/// In the order of the arrivals.
pub async fn answers(arrivals: &[Arrival], service: &Endpoint, start: Instant) -> Result<Vec<Answer>> {
    let ask = async |Arrival { second, prompt, tokens }: &Arrival| {
        sleep_until(start + Duration::from_secs_f64(*second)).await;
        service.chat(prompt, json!({"max_tokens": tokens, "return_metrics": true})).await
    };
    try_join_all(arrivals.iter().map(ask)).await
}

pub fn first_tokens(answers: &[Answer]) -> Times {
    Times::new(answers.iter().map(|answer| answer.time_to_first_token).collect())
}
