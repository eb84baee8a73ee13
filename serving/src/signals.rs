use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Mutex;

/// SIGTERM and SIGINT. They are caught from the very start, because a container's first process ignores a signal
/// that it has no handler for.
pub struct Signals(Mutex<(Signal, Signal)>);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self(Mutex::new((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))))
    }

    pub async fn next(&self) {
        let (terminate, interrupt) = &mut *self.0.lock().await;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
