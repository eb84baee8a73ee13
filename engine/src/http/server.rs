//! Connections, and the server's life from listening to drained.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutWriter;
use tracing::{info, warn};

use super::{Api, routes};

/// For the last bytes to leave once the drain is out of time.
const FLUSH_TIME: Duration = Duration::from_secs(2);

pub struct Server {
    api: Arc<Api>,
    router: Router,
}

impl Server {
    pub fn new(api: Api) -> Result<Self> {
        let api = Arc::new(api);
        Ok(Self { router: routes::router(&api)?, api })
    }

    /// Serves until `stop`, then lets open requests finish until `deadline`, which is first polled after `stop`.
    /// Probes are answered throughout.
    pub async fn run(
        self,
        mut listener: TcpListener,
        stop: impl Future<Output = ()>,
        deadline: impl Future<Output = ()>,
    ) {
        let (api, graceful, mut connections) = (&self.api, GracefulShutdown::new(), JoinSet::new());
        let accept = async {
            loop {
                // This one waits out errors such as having too many files open.
                let (stream, _) = Listener::accept(&mut listener).await;
                // Without this a token can wait 40 ms for the previous one's acknowledgement.
                let _ = stream.set_nodelay(true);
                let hung_up = hang_up(&stream);
                let mut stream = TimeoutWriter::new(stream);
                stream.set_timeout(Some(api.client_timeout()));
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(api.client_timeout())
                    .serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(self.router.clone()));
                let connection = graceful.watch(connection);
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = connection => {}
                        () = hung_up => {}
                    }
                });
                while connections.try_join_next().is_some() {}
            }
        };
        let deadline = futures::FutureExt::shared(async {
            deadline.await;
            warn!("out of time; ending {} open requests with an error", api.engine.load.read().server_load);
            api.cut_off.cancel();
        });
        let drain = async {
            stop.await;
            info!("draining {} open requests", api.engine.load.read().server_load);
            tokio::select! {
                biased;
                () = api.engine.load.drain() => {}
                () = deadline.clone() => {}
            }
        };
        tokio::select! {
            () = accept => {}
            () = drain => {}
        }
        drop(listener);
        // A large reply may still be on its way to a slow reader.
        let out_of_time = async {
            deadline.await;
            tokio::time::sleep(FLUSH_TIME).await;
        };
        tokio::select! {
            biased;
            () = graceful.shutdown() => {}
            () = out_of_time => {}
        }
        connections.shutdown().await;
    }
}

/// Completes when the client closes the connection. hyper stops looking for that once it holds bytes beyond the
/// current request, even a stray line end, and the request would stay in the load with nobody waiting for it.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn hang_up(stream: &TcpStream) -> impl Future<Output = ()> + use<> {
    #[cfg(target_os = "linux")]
    let twin = std::os::fd::AsFd::as_fd(stream).try_clone_to_owned().and_then(|twin| TcpStream::from_std(twin.into()));
    async {
        // Unlike plain readability, this interest is woken by the close and not by data.
        #[cfg(target_os = "linux")]
        if let Ok(twin) = twin
            && twin.ready(tokio::io::Interest::PRIORITY).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
