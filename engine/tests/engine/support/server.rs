//! The real server in this process, with a [`Script`] for a model.

use std::ops::Deref;
use std::sync::Arc;

use clap::Parser;
use inflight_engine::frontend::ModelInfo;
use inflight_engine::generate::{Generator, ServedModel};
use inflight_engine::model::Executor;
use inflight_engine::runner::{Engine, EngineParts, Limits};
use inflight_engine::stats::FinishedRequestStats;
use inflight_engine::text::{ChatTemplate, Tokenizer};
use inflight_flags::ApiArgs;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Client, Script, eventually, tokenizers};

pub const END: u32 = 256;
pub const LIMITS: Limits = Limits {
    max_model_len: 256,
    max_num_seqs: 4,
    max_num_batched_tokens: 32,
    num_blocks: 64,
    prefix_caching: true,
    target_step: std::time::Duration::ZERO,
    speculation: None,
};

const TEMPLATE: &str = "{% for message in messages %}\
    {% if message.role == 'narrator' %}{{ raise_exception('no narrators here') }}{% endif %}\
    [{{ message.role }}]{{ message.content }}\
    {% if 'tool_calls' in message %}{{ message.tool_calls | tojson }}{% endif %}{% endfor %}{{ suffix }}{% if add_generation_prompt %}:{% endif %}";

pub struct Server {
    client: Client,
    pub script: Script,
    pub stop: CancellationToken,
    pub deadline: CancellationToken,
    pub task: JoinHandle<()>,
    records: Arc<Mutex<Vec<FinishedRequestStats>>>,
}

impl Server {
    pub async fn start(script: Script) -> Self {
        Self::limited(script, LIMITS).await
    }

    pub async fn limited(script: Script, limits: Limits) -> Self {
        Self::custom(script, limits, tokenizers::byte_level(), &[]).await
    }

    pub async fn with_flags(script: Script, flags: &[&str]) -> Self {
        Self::custom(script, LIMITS, tokenizers::byte_level(), flags).await
    }

    pub async fn custom(script: Script, limits: Limits, tokenizer: Tokenizer, flags: &[&str]) -> Self {
        Self::build(Box::new(script.clone()), script, limits, tokenizer, TEMPLATE, flags).await
    }

    /// With another model than a script. Its vocabulary must have 258 tokens, and the clock stands still.
    pub async fn with_model(model: impl Executor + 'static, limits: Limits) -> Self {
        Self::build(Box::new(model), Script::alphabet(), limits, tokenizers::with_special("<|x|>"), TEMPLATE, &[]).await
    }

    /// With room for long prompts, and `special` as token 257.
    pub async fn templated(script: Script, template: &str, special: &str, flags: &[&str]) -> Self {
        let limits = Limits { max_model_len: 2048, max_num_batched_tokens: 512, num_blocks: 512, ..LIMITS };
        Self::build(Box::new(script.clone()), script, limits, tokenizers::with_special(special), template, flags).await
    }

    async fn build(
        executor: Box<dyn Executor>,
        script: Script,
        limits: Limits,
        tokenizer: Tokenizer,
        template: &str,
        flags: &[&str],
    ) -> Self {
        let records = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&records);
        let engine = Engine::start(EngineParts {
            model_name: "scripted".into(),
            executor,
            tokenizer: Arc::new(tokenizer),
            limits,
            clock: script.clock(),
            sinks: vec![Box::new(move |record, _| sink.lock().push(record.clone()))],
        });
        let model = ServedModel {
            checkpoint: Default::default(),
            suppressed_tokens: Vec::new(),
            info: ModelInfo {
                names: vec!["scripted".into(), "alias".into()],
                root: "script".into(),
                vocab_size: 258,
                ..ModelInfo::default()
            },
            end_tokens: [END].into(),
            chat_template: Ok(ChatTemplate::new(template, Default::default()).unwrap()),
            template_variables: Default::default(),
            sampling_defaults: Default::default(),
            default_max_tokens: None,
            max_tokens_limit: None,
        };
        let options = ApiArgs::parse_from(["test"].iter().chain(flags));
        let server = inflight_engine::api::server(Generator::new(engine.unwrap(), model, options)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        let (stop, deadline) = (CancellationToken::new(), CancellationToken::new());
        let task =
            tokio::spawn(server.run(listener, stop.clone().cancelled_owned(), deadline.clone().cancelled_owned()));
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
