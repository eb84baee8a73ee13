//! Made-up requests that come at random moments, whatever the replies to the earlier ones do.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use inflight_e2e::Endpoint;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::measure::{Times, log_uniform, words};

pub struct Arrival {
    pub second: f64,
    pub prompt: String,
    pub tokens: usize,
}

/// Each phase is its seconds, and the arrivals in each of them.
pub fn generate(seed: u64, phases: &[(f64, f64)], longest_prompt: f64, longest_reply: f64) -> Vec<Arrival> {
    let (mut random, mut arrivals, mut second, mut end) = (StdRng::seed_from_u64(seed), Vec::new(), 0.0, 0.0);
    for (seconds, rate) in phases {
        end += seconds;
        while second < end {
            let prompt_tokens = log_uniform(&mut random, 32.0, longest_prompt);
            let (prompt, tokens) = (words(&mut random, prompt_tokens), log_uniform(&mut random, 16.0, longest_reply));
            arrivals.push(Arrival { second, prompt, tokens });
            second -= (1.0 - random.random::<f64>()).ln() / rate;
        }
    }
    arrivals
}

/// Gives their times to first token.
pub async fn send(arrivals: &[Arrival], service: &Endpoint, start: Instant) -> Result<Times> {
    let ask = async |Arrival { second, prompt, tokens }: &Arrival| {
        sleep_until(start + Duration::from_secs_f64(*second)).await;
        anyhow::Ok(service.chat(prompt, json!({"max_tokens": tokens})).await?.first_token)
    };
    Ok(Times::new(try_join_all(arrivals.iter().map(ask)).await?))
}
