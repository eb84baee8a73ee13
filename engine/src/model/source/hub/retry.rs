//! When a call to the hub is tried again.

use std::time::Duration;

use anyhow::Result;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use tracing::warn;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(8);
/// Twice the hub's window.
const MAX_REQUESTED_WAIT: Duration = Duration::from_secs(600);

/// A failure that another try may not have. Any other error is final.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Transient {
    pub cause: String,
    /// How long the hub asked to be left alone.
    pub requested_wait: Option<Duration>,
}

pub fn transient(cause: impl Into<String>) -> anyhow::Error {
    Transient { cause: cause.into(), requested_wait: None }.into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum RetryPolicy {
    /// Where waiting would hold up what can be served: one more try, and none after a rate limit.
    Brief,
    /// As in Python: five more tries, each when the hub says or else after 1, 2, 4, 8 and 8 s.
    Patient,
}

/// Counts the failures in a row of one call.
pub struct Backoff {
    policy: RetryPolicy,
    retries_left: u32,
    delay: Duration,
}

impl Backoff {
    pub fn new(policy: RetryPolicy) -> Self {
        let retries_left = match policy {
            RetryPolicy::Brief => 1,
            RetryPolicy::Patient => 5,
        };
        Self { policy, retries_left, delay: FIRST_DELAY }
    }

    /// Waits until the next try for the file `name`, or gives `error` back if there is to be none.
    pub async fn wait(&mut self, name: &str, error: anyhow::Error) -> Result<()> {
        let Some(&Transient { requested_wait, .. }) = error.downcast_ref() else { return Err(error) };
        if self.retries_left == 0 || (requested_wait.is_some() && self.policy == RetryPolicy::Brief) {
            return Err(error);
        }
        // The hub rounds down to whole seconds.
        let wait = requested_wait.map_or(self.delay, |wait| wait.min(MAX_REQUESTED_WAIT) + Duration::from_secs(1));
        warn!("{name}: {error:#}; trying again in {} s", wait.as_secs());
        tokio::time::sleep(wait).await;
        self.retries_left -= 1;
        self.delay = (2 * self.delay).min(MAX_DELAY);
        Ok(())
    }
}

/// From `RateLimit: "resolvers";r=0;t=55`, where `r` calls remain for `t` seconds, or else from `Retry-After`.
pub fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    let limits = headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    let used_up = limits.flat_map(|value| value.split(',')).filter(|limit| parameter(limit, "r") == Some(0));
    if let Some(seconds) = used_up.filter_map(|limit| parameter(limit, "t")).max() {
        return Some(Duration::from_secs(seconds));
    }
    let retry_after = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = retry_after.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::parse(retry_after).ok()?;
    Some(date.timestamp().duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
}

fn parameter(limit: &str, name: &str) -> Option<u64> {
    let (_, value) = limit.split(';').filter_map(|pair| pair.split_once('=')).find(|(key, _)| key.trim() == name)?;
    value.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(headers: &[(&'static str, &str)]) -> Option<u64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        requested_wait(&headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_limit_that_is_used_up_says_how_long_to_wait_and_otherwise_retry_after_does() {
        assert_eq!(seconds(&[("ratelimit", r#""resolvers";r=0;t=55"#), ("retry-after", "3")]), Some(55));
        assert_eq!(seconds(&[("ratelimit", r#""api"; r=9; t=200, "resolvers"; r=0; t=7"#)]), Some(7));
        assert_eq!(seconds(&[("ratelimit", r#""api";r=9;t=200"#), ("retry-after", "3")]), Some(3));
        assert_eq!(seconds(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]), Some(0));
        assert_eq!(seconds(&[("retry-after", "soon")]), None);
    }
}
