//! Accepts connections, notices when a client has gone or stalled, and closes them in good order.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutWriter;
use tracing::warn;

/// A burst must reach the count, not be dropped by the kernel before it.
pub const LISTEN_BACKLOG: u32 = 4096;

/// For the last bytes to leave once a drain is out of time.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// Each open connection is a file, and containers often start with room for 1,024.
pub fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!("cannot raise the limit on open files: {error}");
    }
}

/// Takes the port. Connections are refused until the socket listens.
pub async fn bind(host: &str, port: u16) -> io::Result<TcpSocket> {
    raise_file_limit();
    let address = tokio::net::lookup_host((host, port)).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub struct Connections {
    graceful: GracefulShutdown,
    tasks: JoinSet<()>,
}

impl Connections {
    /// Serves until `stop`, and returns the connections that are still open. They go on being served.
    pub async fn accept(
        mut listener: TcpListener,
        router: Router,
        client_timeout: Duration,
        stop: impl Future<Output = ()>,
    ) -> Self {
        let (graceful, mut tasks) = (GracefulShutdown::new(), JoinSet::new());
        let accept = async {
            loop {
                // This one waits out errors such as having too many files open.
                let (stream, _) = Listener::accept(&mut listener).await;
                // Without this a token can wait 40 ms for the previous one's acknowledgement.
                let _ = stream.set_nodelay(true);
                let hung_up = hang_up(&stream);
                let mut stream = TimeoutWriter::new(stream);
                stream.set_timeout(Some(client_timeout));
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(client_timeout)
                    .serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(router.clone()));
                let connection = graceful.watch(connection);
                tasks.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = connection => {}
                        () = hung_up => {}
                    }
                });
                while tasks.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = accept => {}
            () = stop => {}
        }
        Self { graceful, tasks }
    }

    /// Closes each connection after its reply, which may be large and have a slow reader, or soon after `deadline`.
    pub async fn close(mut self, deadline: impl Future<Output = ()>) {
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
