//! One long-lived `sh`, here or at the other end of an `ssh` connection.

use std::io;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::text::truncated;

const END_MARKER: &str = "@end\n";
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ShellError {
    #[error("cannot start {program}: {cause}")]
    Spawn {
        program: &'static str,
        cause: io::Error,
    },
    #[error("the host printed more than 1 MiB")]
    TooMuchOutput,
    #[error("the connection ended: {}", truncated(stderr.trim(), 300))]
    Ended { stderr: String },
}

pub struct Shell {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub fn open(destination: Option<&str>) -> Result<Self, ShellError> {
        let program = if destination.is_some() { "ssh" } else { "sh" };
        let mut command = Command::new(program);
        if let Some(destination) = destination {
            command.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"]);
            command.args(["--", destination, "sh"]);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .map_err(|cause| ShellError::Spawn { program, cause })?;
        let input = child.stdin.take().expect("it was piped");
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        Ok(Self {
            child,
            input,
            output,
        })
    }

    /// What `script` prints, errors included.
    pub async fn run(&mut self, script: &str) -> Result<String, ShellError> {
        let command = format!("{{\n{script}\n}} </dev/null 2>&1\necho {END_MARKER}");
        // If the write fails the shell has gone, and the read below finds out why.
        let _ = self.input.write_all(command.as_bytes()).await;
        let mut printed = Vec::new();
        let mut output = (&mut self.output).take(MAX_OUTPUT_BYTES);
        while output
            .read_until(b'\n', &mut printed)
            .await
            .is_ok_and(|len| len > 0)
        {
            if let Some(whole) = printed.strip_suffix(END_MARKER.as_bytes()) {
                return Ok(String::from_utf8_lossy(whole).into_owned());
            }
        }
        if output.limit() == 0 {
            return Err(ShellError::TooMuchOutput);
        }
        let mut stderr = String::new();
        if let Some(errors) = &mut self.child.stderr {
            let _ = errors.take(4096).read_to_string(&mut stderr).await;
        }
        Err(ShellError::Ended { stderr })
    }
}
