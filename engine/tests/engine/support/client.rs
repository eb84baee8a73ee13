use std::net::SocketAddr;
use std::time::Duration;

use reqwest::Response;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    pub http: reqwest::Client,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, http: reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(600)).build().unwrap() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn get(&self, path: &str) -> Response {
        self.http.get(self.url(path)).send().await.unwrap()
    }

    /// A body with `messages` goes to the chat route, and any other to completions.
    pub async fn post(&self, body: &Value) -> Response {
        self.http.post(self.url(route(body))).json(body).send().await.unwrap()
    }

    pub async fn post_with(&self, body: &Value, header: (&str, &str)) -> Response {
        self.http.post(self.url(route(body))).header(header.0, header.1).json(body).send().await.unwrap()
    }

    pub async fn post_to(&self, path: &str, body: Value) -> Value {
        self.http.post(self.url(path)).json(&body).send().await.unwrap().json().await.unwrap()
    }

    /// The message of the 400 that `body` gets at `path`, in either API's shape.
    pub async fn refusal_at(&self, path: &str, body: &Value) -> String {
        let response = self.http.post(self.url(path)).json(body).send().await.unwrap();
        let (status, reply) = (response.status(), response.json::<Value>().await.unwrap());
        assert_eq!(status, 400, "{body} got {reply}");
        reply["error"]["message"].as_str().unwrap().to_owned()
    }

    /// The data of each event of a stream whose events have names.
    pub async fn events(&self, path: &str, mut body: Value) -> Vec<Value> {
        body["stream"] = true.into();
        let text = self.http.post(self.url(path)).json(&body).send().await.unwrap().text().await.unwrap();
        text.lines().filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap())).collect()
    }

    pub async fn reply(&self, body: Value) -> Value {
        let response = self.post(&body).await;
        let (status, reply) = (response.status(), response.json().await.unwrap());
        assert_eq!(status, 200, "{reply}");
        reply
    }

    pub async fn text(&self, body: Value) -> String {
        let choice = &self.reply(body).await["choices"][0];
        choice["text"].as_str().or(choice["message"]["content"].as_str()).unwrap().to_owned()
    }

    /// The message of the 400 that `body` gets.
    pub async fn refusal(&self, body: Value) -> String {
        let response = self.post(&body).await;
        let (status, reply) = (response.status(), response.json::<Value>().await.unwrap());
        assert_eq!(status, 400, "{reply}");
        reply["error"]["message"].as_str().unwrap().to_owned()
    }

    pub async fn stream(&self, mut body: Value) -> Stream {
        body["stream"] = true.into();
        let response = self.post(&body).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Stream { response, unread: Vec::new() }
    }

    /// Sends a request on a socket of its own. Dropping the socket hangs up.
    pub async fn open(&self, body: &Value) -> TcpStream {
        self.open_at(route(body), body).await
    }

    pub async fn open_at(&self, path: &str, body: &Value) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        socket.write_all(Self::wire_to(path, body).as_bytes()).await.unwrap();
        socket
    }

    pub fn wire(body: &Value) -> String {
        Self::wire_to(route(body), body)
    }

    fn wire_to(path: &str, body: &Value) -> String {
        let json = body.to_string();
        format!("POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{json}", json.len())
    }

    /// What the chat template makes of a request.
    pub async fn prompt(&self, body: Value) -> String {
        let tokens = self.post_to("/tokenize", body).await["tokens"].take();
        self.post_to("/detokenize", json!({"tokens": tokens})).await["prompt"].as_str().unwrap().into()
    }

    pub async fn load(&self) -> Value {
        self.get("/load").await.json().await.unwrap()
    }

    /// `server_load`, `running` and `waiting`.
    pub async fn counts(&self) -> [u64; 3] {
        let load = self.load().await;
        ["server_load", "running", "waiting"].map(|field| load[field].as_u64().unwrap())
    }

    pub async fn counts_become(&self, expected: [u64; 3]) {
        super::eventually(&format!("counts of {expected:?}"), async || self.counts().await == expected).await;
    }

    /// The one sample with this name, whose labels include `label`.
    pub async fn labelled_metric(&self, name: &str, label: &str) -> f64 {
        let text = self.get("/metrics").await.text().await.unwrap();
        let lines: Vec<_> =
            text.lines().filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(label)).collect();
        assert_eq!(lines.len(), 1, "{name} {label} in {text}");
        lines[0].rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub async fn metric(&self, name: &str) -> f64 {
        self.labelled_metric(name, "").await
    }
}

fn route(body: &Value) -> &'static str {
    if body.get("messages").is_some() { "/v1/chat/completions" } else { "/v1/completions" }
}

pub struct Stream {
    response: Response,
    unread: Vec<u8>,
}

impl Stream {
    /// The next chunk, or `None` at `[DONE]`. A stream that ends without it fails the test.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let event = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
                let data = event.strip_prefix("data: ").unwrap().trim_end();
                return (data != "[DONE]").then(|| serde_json::from_str(data).unwrap());
            }
            self.unread.extend(self.response.chunk().await.unwrap().expect("the stream ended without [DONE]"));
        }
    }

    pub async fn rest(mut self) -> Vec<Value> {
        let mut chunks = Vec::new();
        while let Some(chunk) = self.next().await {
            chunks.push(chunk);
        }
        assert_eq!(self.response.chunk().await.unwrap(), None);
        chunks
    }
}

pub fn joined_text(chunks: &[Value]) -> String {
    let choices = chunks.iter().map(|chunk| &chunk["choices"][0]);
    choices.filter_map(|choice| choice["text"].as_str().or(choice["delta"]["content"].as_str())).collect()
}
