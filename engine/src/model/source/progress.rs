//! How far a download is: a bar on a terminal, and log lines anywhere else.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::info;

const LOG_INTERVAL: Duration = Duration::from_secs(5);
const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

pub struct Progress {
    bar: ProgressBar,
    logged_at: Instant,
}

impl Progress {
    pub fn start(name: &str, num_bytes: u64, size: Option<u64>) -> Self {
        info!("fetching {name}: {}", amount(num_bytes, size));
        let style = ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
        Self { bar: bar.with_position(num_bytes).with_finish(ProgressFinish::AndClear), logged_at: Instant::now() }
    }

    pub fn update(&mut self, num_bytes: u64, size: Option<u64>) {
        self.bar.set_length(size.unwrap_or(num_bytes));
        self.bar.set_position(num_bytes);
        if self.bar.is_hidden() && self.logged_at.elapsed() >= LOG_INTERVAL {
            info!("fetching {}: {}", self.bar.message(), amount(num_bytes, size));
            self.logged_at = Instant::now();
        }
    }
}

fn amount(num_bytes: u64, size: Option<u64>) -> String {
    match size {
        Some(size) => format!("{} of {}", HumanBytes(num_bytes), HumanBytes(size)),
        None => HumanBytes(num_bytes).to_string(),
    }
}
