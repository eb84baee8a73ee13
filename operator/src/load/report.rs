use serde::Deserialize;

/// A `/load` reply. vLLM gives only the count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Reply")]
pub struct Load {
    pub requests: u32,
    pub running: Option<u32>,
    pub waiting: Option<u32>,
    pub capacity: Option<u32>,
    pub kv_cache_usage: Option<f64>,
    pub request_seconds_total: Option<f64>,
    pub finished_total: Option<u64>,
    pub draining: bool,
    /// What a gateway holds.
    pub queued: u32,
    /// What a gateway knew to be on the engines at that instant.
    pub on_engines: Option<u32>,
}

#[derive(Deserialize)]
struct Reply {
    requests: Option<u32>,
    server_load: Option<u32>,
    running: Option<u32>,
    waiting: Option<u32>,
    capacity: Option<u32>,
    kv_cache_usage: Option<f64>,
    request_seconds_total: Option<f64>,
    finished_total: Option<u64>,
    draining: Option<bool>,
    queued: Option<u32>,
    on_engines: Option<u32>,
}

impl TryFrom<Reply> for Load {
    type Error = &'static str;

    fn try_from(reply: Reply) -> Result<Self, Self::Error> {
        Ok(Self {
            requests: reply.requests.or(reply.server_load).ok_or("it has neither `requests` nor `server_load`")?,
            running: reply.running,
            waiting: reply.waiting,
            capacity: reply.capacity.filter(|&capacity| capacity > 0),
            kv_cache_usage: reply.kv_cache_usage,
            request_seconds_total: reply.request_seconds_total,
            finished_total: reply.finished_total,
            draining: reply.draining.unwrap_or_default(),
            queued: reply.queued.unwrap_or_default(),
            on_engines: reply.on_engines,
        })
    }
}
