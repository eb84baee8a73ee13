//! The live view's loop: snapshots come from a task, and keys from the terminal.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::MissedTickBehavior;

use super::history::History;
use super::nothing_found;
use super::report::Report;
use super::screen::Screen;
use crate::cluster::Cluster;
use crate::snapshot::{Scope, Snapshot};
use crate::text::one_line;

const REFRESH: Duration = Duration::from_secs(1);
const KEY_WAIT: Duration = Duration::from_millis(50);

/// It blocks its thread, so the runtime must have others.
pub fn run(cluster: Cluster, scope: Scope, first: Snapshot) -> Result<()> {
    let screen = Screen::new(&scope, nothing_found(&cluster, &scope));
    let (sender, snapshots) = mpsc::channel();
    sender.send(Ok(first)).ok();
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        // Dropping the sender ends the view, which restores the terminal.
        tokio::select! {
            () = take_snapshots(&cluster, &scope, sender) => {}
            _ = terminate.recv() => {}
        }
    });
    let result = show(&mut ratatui::try_init()?, screen, &snapshots);
    ratatui::restore();
    result
}

async fn take_snapshots(cluster: &Cluster, scope: &Scope, sender: mpsc::Sender<Result<Snapshot>>) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + REFRESH, REFRESH);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if sender.send(Snapshot::take(cluster, scope).await).is_err() {
            return;
        }
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    snapshots: &mpsc::Receiver<Result<Snapshot>>,
) -> Result<()> {
    let mut history = History::default();
    loop {
        match snapshots.try_recv() {
            Ok(Ok(snapshot)) => {
                history.record(&snapshot);
                screen.set_report(Report::new(&snapshot, &history));
            }
            Ok(Err(error)) => screen.set_error(one_line(&format!("{error:#}"))),
            Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
            Err(mpsc::TryRecvError::Empty) if event::poll(KEY_WAIT)? => match event::read()? {
                Event::Key(key) if is_quit(key) => return Ok(()),
                Event::Key(key) => screen.press(key.code),
                _ => {}
            },
            Err(mpsc::TryRecvError::Empty) => continue,
        }
        terminal.draw(|frame| screen.draw(frame))?;
    }
}

/// In raw mode Ctrl-C is a key like any other.
fn is_quit(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q') || key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL)
}
