//! One long-lived `sh`, here or at the other end of an `ssh` connection.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::text::truncated;

const END: &str = "@end\n";
const MAX_OUTPUT: u64 = 1 << 20;

pub struct Shell {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub fn open(destination: Option<&str>) -> Result<Self, String> {
        let program = if destination.is_some() { "ssh" } else { "sh" };
        let mut command = Command::new(program);
        if let Some(destination) = destination {
            command.args([
                "-T",
                "-o",
                "BatchMode=yes",
                "-o",
                "ConnectTimeout=10",
                "--",
                destination,
                "sh",
            ]);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .map_err(|error| format!("cannot start {program}: {error}"))?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .expect("both were piped");
        Ok(Self {
            child,
            input,
            output: BufReader::new(output),
        })
    }

    /// What `script` prints, errors included.
    pub async fn run(&mut self, script: &str) -> Result<String, String> {
        // If the write fails the shell has gone, and the read below finds out why.
        let _ = self
            .input
            .write_all(format!("{{\n{script}\n}} </dev/null 2>&1\necho {END}").as_bytes())
            .await;
        let (mut printed, mut output) = (Vec::new(), (&mut self.output).take(MAX_OUTPUT));
        while output
            .read_until(b'\n', &mut printed)
            .await
            .is_ok_and(|len| len > 0)
        {
            if let Some(whole) = printed.strip_suffix(END.as_bytes()) {
                return Ok(String::from_utf8_lossy(whole).into_owned());
            }
        }
        if output.limit() == 0 {
            return Err("the host printed more than 1 MiB".into());
        }
        let mut complaint = String::new();
        if let Some(errors) = &mut self.child.stderr {
            let _ = errors.take(4096).read_to_string(&mut complaint).await;
        }
        Err(format!(
            "the connection ended: {}",
            truncated(complaint.trim(), 300)
        ))
    }
}
