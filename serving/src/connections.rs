//! Accepts connections, notices when a client has gone or stalled, and closes them gracefully.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutWriter;

use crate::unread_body::DiscardedOnDrop;

/// For the last bytes to leave once a drain is out of time.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// What a connection reads in one turn, and so the most for a request's headers. At hyper's 400 kB, a hundred uploads
/// keep a probe waiting for 0.1 s.
const MAX_BUFFER_BYTES: usize = 96 << 10;

/// A server's open connections, each served by a task of its own.
pub struct Connections {
    graceful: GracefulShutdown,
    is_closing: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Connections {
    /// Serves until `stop`, and returns the connections that are still open. They go on being served.
    ///
    /// `client_timeout` limits the wait for a request's headers, and for a client to read any of a reply.
    pub async fn accept(
        mut listener: TcpListener,
        router: Router,
        client_timeout: Duration,
        stop: impl Future<Output = ()>,
    ) -> Self {
        let mut connections =
            Self { graceful: GracefulShutdown::new(), is_closing: watch::Sender::new(false), tasks: JoinSet::new() };
        let accept_forever = async {
            loop {
                // Unlike tokio's `accept`, axum's retries after errors such as having too many files open.
                let (stream, peer) = Listener::accept(&mut listener).await;
                connections.spawn(stream, peer, router.clone(), client_timeout);
                connections.remove_finished();
            }
        };
        tokio::select! {
            () = accept_forever => {}
            () = stop => {}
        }
        connections
    }

    /// Closes each connection after its reply, which may be large and have a slow reader, or soon after `deadline`.
    pub async fn close(mut self, deadline: impl Future<Output = ()>) {
        self.is_closing.send_replace(true);
        let out_of_time = async {
            deadline.await;
            tokio::time::sleep(FLUSH_TIME).await;
        };
        tokio::select! {
            biased;
            () = self.graceful.shutdown() => {}
            () = out_of_time => {}
        }
        self.tasks.shutdown().await;
    }

    fn spawn(&mut self, stream: TcpStream, peer: SocketAddr, router: Router, client_timeout: Duration) {
        // Without this a token can wait 40 ms for the previous one's acknowledgement.
        let _ = stream.set_nodelay(true);
        let client_closed = wait_for_close(&stream);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(client_timeout));
        let has_had_request = Arc::new(AtomicBool::new(false));
        let unused = wait_until_closing_unused(self.is_closing.subscribe(), Arc::clone(&has_had_request));
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            has_had_request.store(true, Ordering::Relaxed);
            router.call(request.map(|body| DiscardedOnDrop(Body::new(body))))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(MAX_BUFFER_BYTES)
            .header_read_timeout(client_timeout)
            .serve_connection(TokioIo::new(Box::pin(stream)), service);
        let connection = self.graceful.watch(connection);
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                () = client_closed => {}
                () = unused => {}
            }
        });
    }

    fn remove_finished(&mut self) {
        while self.tasks.try_join_next().is_some() {}
    }
}

/// Completes when the server closes, if the connection has brought no request by then.
///
/// hyper closes a connection that is between two requests, but waits for one that has sent part of its first.
async fn wait_until_closing_unused(mut is_closing: watch::Receiver<bool>, has_had_request: Arc<AtomicBool>) {
    let _ = is_closing.wait_for(|is_closing| *is_closing).await;
    if has_had_request.load(Ordering::Relaxed) {
        std::future::pending().await
    }
}

/// Completes when the client closes the connection.
///
/// hyper stops looking for that once it holds bytes beyond the current request, even a stray line end. The request
/// would then stay in the load with nobody waiting for it.
#[cfg(target_os = "linux")]
fn wait_for_close(stream: &TcpStream) -> impl Future<Output = ()> + use<> {
    use std::os::fd::AsFd;

    // hyper owns the stream, so this watches a second descriptor of the same socket.
    let duplicate = stream.as_fd().try_clone_to_owned().and_then(|descriptor| TcpStream::from_std(descriptor.into()));
    async {
        // Unlike plain readability, this interest is woken by the close and not by data.
        if let Ok(duplicate) = duplicate
            && duplicate.ready(tokio::io::Interest::PRIORITY).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

/// Elsewhere, only hyper notices a close.
#[cfg(not(target_os = "linux"))]
fn wait_for_close(_stream: &TcpStream) -> impl Future<Output = ()> + use<> {
    std::future::pending()
}
