//! `kubectl inflight` on a pseudo-terminal, whose screen an emulator keeps.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use inflight_e2e::eventually;
use parking_lot::Mutex;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

const SIZE: PtySize = PtySize { rows: 30, cols: 120, pixel_width: 0, pixel_height: 0 };

pub struct Terminal {
    emulator: Arc<Mutex<vt100::Parser>>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    _pty: Box<dyn MasterPty + Send>,
}

impl Terminal {
    pub fn start(arguments: &str) -> Result<Self> {
        let pty = native_pty_system().openpty(SIZE)?;
        let mut command = CommandBuilder::new("kubectl");
        command.arg("inflight");
        command.args(arguments.split(' '));
        command.env("TERM", "xterm-256color");
        for (name, value) in super::environment()? {
            command.env(name, value);
        }
        let child = pty.slave.spawn_command(command)?;

        let emulator = Arc::new(Mutex::new(vt100::Parser::new(SIZE.rows.try_into()?, SIZE.cols.try_into()?, 0)));
        let (mut output, shown) = (pty.master.try_clone_reader()?, Arc::clone(&emulator));
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shown.lock().process(&bytes[..count]);
            }
        });
        Ok(Self { emulator, keyboard: pty.master.take_writer()?, child, _pty: pty.master })
    }

    pub fn press(&mut self, keys: &str) -> Result<()> {
        Ok(self.keyboard.write_all(keys.as_bytes())?)
    }

    /// Any run of spaces on the screen counts as one.
    pub async fn shows(&self, words: &str) -> Result<()> {
        eventually(async || {
            let screen = self.emulator.lock().screen().contents();
            let shown = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            ensure!(shown.contains(words), "{words:?} is not on the screen:\n{screen}");
            Ok(())
        })
        .await
    }

    pub async fn exits_and_leaves_the_screen_as_it_was(mut self) -> Result<()> {
        let status = eventually(async || self.child.try_wait()?.context("it still runs")).await?;
        ensure!(status.success(), "it ended with {status}");
        eventually(async || {
            let emulator = self.emulator.lock();
            ensure!(
                !emulator.screen().alternate_screen() && !emulator.screen().hide_cursor(),
                "the terminal was not restored"
            );
            Ok(())
        })
        .await
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It has exited already, unless the test failed.
        if matches!(self.child.try_wait(), Ok(None)) {
            self.child.kill().ok();
        }
    }
}
