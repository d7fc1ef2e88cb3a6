//! Passes a command's output on to our standard error, without the plan's secrets. A server logs
//! its own arguments as it starts, and its key is often among them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::secret::redact_echo;

const POLL: Duration = Duration::from_millis(50);

/// Relays until it is dropped.
///
/// The command writes to a file with no name, and not to a pipe. It may leave a server running
/// after we have ended, and a write to a pipe with no reader would kill that server.
pub struct OutputRelay {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl OutputRelay {
    /// Also returns the file for the command to write to.
    pub fn start() -> io::Result<(Self, File)> {
        let file = tempfile::Builder::new().append(true).tempfile()?;
        let mut output = BufReader::new(file.reopen()?);
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut line = Vec::new();
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                relay_whole_lines(&mut output, &mut line);
            }
            relay_whole_lines(&mut output, &mut line);
            if !line.is_empty() {
                line.push(b'\n');
                relay(&line);
            }
        });
        let relay = Self {
            stop,
            thread: Some(thread),
        };
        Ok((relay, file.into_file()))
    }
}

impl Drop for OutputRelay {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// An unfinished line stays in `line`, since it may end in the middle of a secret.
fn relay_whole_lines(output: &mut impl BufRead, line: &mut Vec<u8>) {
    while output.read_until(b'\n', line).is_ok() && line.ends_with(b"\n") {
        relay(line);
        line.clear();
    }
}

fn relay(line: &[u8]) {
    let text = redact_echo(&String::from_utf8_lossy(line));
    let _ = io::stderr().write_all(text.as_bytes());
}
