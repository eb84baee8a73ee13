//! The real server in this process, with a [`Script`] for a model.

use std::ops::Deref;
use std::sync::Arc;

use inflight_engine::http::{Api, ServedModel, serve};
use inflight_engine::runner::{Engine, EngineParts, Limits};
use inflight_engine::stats::FinishedRequestStats;
use inflight_engine::text::{ChatTemplate, Tokenizer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Client, Script, eventually, tokenizers};

pub const END: u32 = 256;
pub const LIMITS: Limits =
    Limits { max_model_len: 256, max_num_seqs: 4, max_num_batched_tokens: 32, num_blocks: 64, prefix_caching: true };

const TEMPLATE: &str = "{% for message in messages %}\
    {% if message.role == 'narrator' %}{{ raise_exception('no narrators here') }}{% endif %}\
    [{{ message.role }}]{{ message.content }}{% endfor %}{% if add_generation_prompt %}:{% endif %}";

pub struct Server {
    client: Client,
    pub script: Script,
    pub stop: CancellationToken,
    pub deadline: CancellationToken,
    pub task: JoinHandle<std::io::Result<()>>,
    records: Arc<Mutex<Vec<FinishedRequestStats>>>,
}

impl Server {
    pub async fn start(script: Script) -> Self {
        Self::limited(script, LIMITS).await
    }

    pub async fn limited(script: Script, limits: Limits) -> Self {
        Self::custom(script, limits, tokenizers::byte_level(), |_| {}).await
    }

    pub async fn custom(script: Script, limits: Limits, tokenizer: Tokenizer, adjust: impl FnOnce(&mut Api)) -> Self {
        let records = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&records);
        let engine = Engine::start(EngineParts {
            model_name: "scripted".into(),
            executor: Box::new(script.clone()),
            tokenizer: Arc::new(tokenizer),
            limits,
            clock: script.clock(),
            sinks: vec![Box::new(move |record| sink.lock().push(record.clone()))],
        });
        let model = ServedModel {
            names: vec!["scripted".into(), "alias".into()],
            root: "script".into(),
            vocab_size: 258,
            end_tokens: [END].into(),
            chat_template: Ok(ChatTemplate::new(TEMPLATE, Default::default()).unwrap()),
        };
        let mut api = Api::new(engine.unwrap(), model);
        adjust(&mut api);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        let (stop, deadline) = (CancellationToken::new(), CancellationToken::new());
        let task =
            tokio::spawn(serve(listener, api, stop.clone().cancelled_owned(), deadline.clone().cancelled_owned()));
        Self { client, script, stop, deadline, task, records }
    }

    /// Waits until exactly `count` sequences have ended, and returns their records in that order.
    pub async fn records(&self, count: usize) -> Vec<FinishedRequestStats> {
        eventually(&format!("{count} records"), async || self.records.lock().len() == count).await;
        self.records.lock().clone()
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.script.resume();
    }
}
