//! The network between the gateway and one engine.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use futures::{Stream, StreamExt};
use inflight_protocol::resuming::{FRAMES_CONTENT_TYPE, Frame, FrameKind};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::support::Client;

/// Names a call in [`Cuts`].
pub const CALL_HEADER: &str = "x-test-call";

/// An engine's reply ends after this many frames, and this share of the next.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub num_frames: usize,
    pub share_of_next: f64,
}

/// For each call, the cut of each attempt that is still to come. All the links of a gateway share it.
#[derive(Clone, Default)]
pub struct Cuts(Arc<Mutex<HashMap<String, VecDeque<Cut>>>>);

impl Cuts {
    pub fn plan(&self, call: &str, cuts: &[Cut]) {
        self.0.lock().insert(call.to_owned(), cuts.iter().copied().collect());
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Up,
    /// Nothing passes, and no connection closes.
    Frozen,
    /// Open replies end at once.
    Cut,
}

#[derive(Clone)]
pub struct Link {
    pub address: SocketAddr,
    pub condition: watch::Sender<Condition>,
    num_hand_overs: Arc<AtomicUsize>,
    engine: Client,
    cuts: Cuts,
}

impl Link {
    pub async fn start(engine: &Client, cuts: &Cuts) -> Self {
        let listener = inflight_serving::bind("127.0.0.1", 0).await.unwrap().listen(1024).unwrap();
        let link = Self {
            address: listener.local_addr().unwrap(),
            condition: watch::Sender::new(Condition::Up),
            num_hand_overs: Arc::default(),
            engine: engine.clone(),
            cuts: cuts.clone(),
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(forward).with_state(link.clone())).into_future());
        link
    }

    /// How many replies the engine has agreed to hand over.
    pub fn num_hand_overs(&self) -> usize {
        self.num_hand_overs.load(SeqCst)
    }

    async fn wait_for(&self, holds: impl FnMut(&Condition) -> bool) {
        self.condition.subscribe().wait_for(holds).await.unwrap();
    }
}

async fn forward(State(link): State<Link>, request: Request) -> Response {
    link.wait_for(|&condition| condition != Condition::Frozen).await;
    let (head, body) = request.into_parts();
    let call = head.headers.get(CALL_HEADER).map_or("", |call| call.to_str().unwrap());
    let cut = link.cuts.0.lock().get_mut(call).and_then(VecDeque::pop_front);
    let request = link.engine.http.request(head.method, link.engine.url(&head.uri.to_string()));
    let sending = request.headers(head.headers).body(to_bytes(body, usize::MAX).await.unwrap()).send();
    let Ok(response) = sending.await else { return StatusCode::SERVICE_UNAVAILABLE.into_response() };

    let (status, headers) = (response.status(), response.headers().clone());
    if status == StatusCode::NO_CONTENT {
        link.num_hand_overs.fetch_add(1, SeqCst);
    }
    let is_in_frames = headers.get("content-type").is_some_and(|media_type| media_type == FRAMES_CONTENT_TYPE);
    let chunks = passed_on(link, response);
    let body = match cut {
        Some(cut) if is_in_frames => Body::from_stream(cut_short(chunks, cut).map(Ok::<_, Infallible>)),
        _ => Body::from_stream(chunks.map(Ok::<_, Infallible>)),
    };
    (status, headers, body).into_response()
}

fn passed_on(link: Link, mut response: reqwest::Response) -> impl Stream<Item = Bytes> {
    async_stream::stream! {
        loop {
            let chunk = tokio::select! {
                biased;
                () = link.wait_for(|&condition| condition == Condition::Cut) => return,
                chunk = response.chunk() => chunk,
            };
            let Ok(Some(chunk)) = chunk else { return };
            link.wait_for(|&condition| condition != Condition::Frozen).await;
            yield chunk;
        }
    }
}

/// A reply that has no more frames than the cut leaves is passed on whole.
fn cut_short(chunks: impl Stream<Item = Bytes>, cut: Cut) -> impl Stream<Item = Bytes> {
    async_stream::stream! {
        let mut unread = BytesMut::new();
        let mut num_frames = 0;
        let mut is_past_frames = false;
        for await chunk in chunks {
            unread.extend_from_slice(&chunk);
            while !is_past_frames && let Some(Frame { kind, journal, data }) = Frame::decode(&mut unread).unwrap() {
                let mut bytes = Bytes::from(kind.encode(&journal, &data));
                if num_frames == cut.num_frames {
                    yield bytes.split_to((bytes.len() as f64 * cut.share_of_next) as usize);
                    return;
                }
                yield bytes;
                num_frames += 1;
                is_past_frames = kind == FrameKind::Whole;
            }
            if is_past_frames {
                yield unread.split().freeze();
            }
        }
    }
}
