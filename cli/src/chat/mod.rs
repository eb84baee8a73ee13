//! `chat`: a conversation with a resource's model. Replies go to standard output, and all else to standard error.

mod connection;
mod reply;
mod wake_up;

use std::io::{IsTerminal, Write, stdin, stdout};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hyper::StatusCode;
use inflight_protocol::parse_keys;
use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::ctrl_c;

use self::reply::{Reply, ReplyPart};
use crate::cluster::{Cluster, InferenceResource, resource_name};
use crate::text::{one_line, printable};

#[derive(Args)]
pub struct ChatArgs {
    /// An InferenceDeployment
    #[arg(value_parser = resource_name)]
    name: String,
    /// Send only this. Without it, each line of standard input is a message
    message: Vec<String>,
    /// A system message to begin with
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// An adapter, or another of its names [default: its own model]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The longest reply
    #[arg(long, value_name = "TOKENS")]
    max_tokens: Option<u32>,
    /// 0 always takes the likeliest token [default: the model's]
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// The key to send [default: the first in the resource's apiKeySecretRef, if you may read that]
    #[arg(long, env = "INFLIGHT_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
}

#[derive(Serialize)]
struct ChatRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    stream: bool,
    stream_options: StreamOptions,
    return_metrics: bool,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
struct Message {
    role: &'static str,
    content: String,
}

struct Conversation {
    cluster: Cluster,
    name: String,
    api_key: Option<String>,
    /// Which key it takes, in words.
    whose_key: String,
    /// It has the messages so far.
    request: ChatRequest,
}

pub async fn run(cluster: Cluster, args: ChatArgs) -> Result<()> {
    let resource = cluster.resource(&args.name).await?;
    let api_key = match args.api_key {
        Some(key) => Some(key.trim().to_owned()),
        None => stored_key(&cluster, &resource).await.context("it needs a key, so give one with --api-key")?,
    };
    let request = ChatRequest {
        model: args.model,
        messages: args.system.map(|content| Message { role: "system", content }).into_iter().collect(),
        max_tokens: args.max_tokens,
        temperature: args.temperature,
        stream: true,
        stream_options: StreamOptions { include_usage: true },
        return_metrics: true,
    };
    let whose_key = match resource.spec.and_then(|spec| spec.gateway.name) {
        Some(gateway) => format!("your team's for InferenceGateway {gateway}"),
        None => "one of its own".to_owned(),
    };
    let mut conversation = Conversation { cluster, name: args.name, api_key, whose_key, request };
    if !args.message.is_empty() {
        let message = args.message.join(" ");
        ensure!(!message.trim().is_empty(), "the message is empty");
        conversation.exchange(message).await
    } else if stdin().is_terminal() {
        conversation.with_a_person().await
    } else {
        conversation.with_a_pipe().await
    }
}

async fn stored_key(cluster: &Cluster, resource: &InferenceResource) -> Result<Option<String>> {
    let Some(reference) = resource.spec.as_ref().and_then(|spec| spec.api_key_secret_ref.as_ref()) else {
        return Ok(None);
    };
    let secret: Secret = cluster.call(cluster.api(&resource.namespace).get(&reference.name)).await?;
    let keys = secret.data.unwrap_or_default().remove(&reference.key).unwrap_or_default();
    let keys = String::from_utf8_lossy(&keys.0);
    match parse_keys(keys.trim_start_matches('\u{feff}')).into_iter().next() {
        Some(key) => Ok(Some(key.to_owned())),
        None => bail!("Secret {} has no key in {}", reference.name, reference.key),
    }
}

impl Conversation {
    /// A failed or interrupted exchange is left out of the conversation, which goes on.
    async fn with_a_person(&mut self) -> Result<()> {
        eprintln!("Talking to {}. Ctrl-C stops a reply, and Ctrl-D ends the conversation.", self.name);
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        loop {
            eprint!("> ");
            let line = tokio::select! {
                line = lines.next_line() => line?,
                _ = ctrl_c() => None,
            };
            let Some(line) = line else {
                eprintln!();
                return Ok(());
            };
            let num_messages = self.request.messages.len();
            let failure = tokio::select! {
                result = self.exchange(line) => result.err().map(|error| format!("error: {}", one_line(&format!("{error:#}")))),
                _ = ctrl_c() => Some("\n[stopped]".to_owned()),
            };
            if let Some(failure) = failure {
                self.request.messages.truncate(num_messages);
                eprintln!("{failure}");
            }
        }
    }

    async fn with_a_pipe(&mut self) -> Result<()> {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Some(line) = lines.next_line().await.context("cannot read standard input")? {
            self.exchange(line).await?;
        }
        let has_sent = self.request.messages.iter().any(|message| message.role == "user");
        ensure!(has_sent, "there is no message, on the command line or on standard input");
        Ok(())
    }

    async fn exchange(&mut self, content: String) -> Result<()> {
        if content.trim().is_empty() {
            return Ok(());
        }
        self.request.messages.push(Message { role: "user", content });
        let first_part = async {
            let (mut connection, waited) = connection::open(&self.cluster, &self.name).await?;
            // The wait for a pod counts toward the first token, and setting up the port-forward does not.
            let sent_at = Instant::now() - waited;
            let response = connection.post_chat(serde_json::to_vec(&self.request)?, self.api_key.as_deref()).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                let cause = if self.api_key.is_some() { "refused the key" } else { "needs a key" };
                bail!("{} {cause}: give {} with --api-key or INFLIGHT_API_KEY", self.name, self.whose_key);
            }
            let mut reply = Reply::read(response, sent_at).await?;
            anyhow::Ok((reply.next_part().await?, reply, connection))
        };
        let (mut part, mut reply, _connection) = tokio::select! {
            first_part = first_part => first_part?,
            never = wake_up::show(&self.cluster, &self.name) => match never {},
        };

        let mut content = String::new();
        let mut is_reasoning = false;
        while let Some(ReplyPart { reasoning, text }) = part {
            if !reasoning.is_empty() {
                eprint!("{}{}", if is_reasoning { "" } else { "[reasoning] " }, printable(&reasoning));
                is_reasoning = true;
            }
            if is_reasoning && !text.is_empty() {
                eprintln!("\n[answer]");
                is_reasoning = false;
            }
            write!(stdout(), "{}", printable(&text))?;
            stdout().flush()?;
            content += &text;
            // A line of its own for the error, too.
            part = reply.next_part().await.inspect_err(|_| eprintln!())?;
        }
        writeln!(stdout())?;
        eprintln!("[{}]", reply.summary());
        self.request.messages.push(Message { role: "assistant", content });
        Ok(())
    }
}
