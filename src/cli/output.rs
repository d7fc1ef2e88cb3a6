//! Results go to standard output, and everything else to standard error. Both are redacted here.

use std::io::{self, IsTerminal, Write};

use super::error::CliError;
use crate::results::Exit;
use crate::secret::redact;
use crate::text::printable;

/// One line on standard error. If that is closed there is nobody to tell, and no reason to stop.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(&redact(line)));
}

pub fn print_error(error: &CliError) {
    let text = format!("error: {error}");
    if error.exit() == Exit::Interrupted {
        say("interrupted");
    } else if error.has_own_lines() {
        for line in text.split('\n') {
            say(line);
        }
    } else {
        say(&text);
    }
}

/// Writes the result of a command that has no verdict.
pub fn print_result(text: &str) -> Result<Exit, CliError> {
    let mut out = io::stdout().lock();
    out.write_all(redact(text).as_bytes())
        .map_err(CliError::Output)?;
    out.flush().map_err(CliError::Output)?;
    Ok(Exit::Passed)
}

/// Writes a result whose verdict stands whether or not anyone reads it.
pub fn print_beside_verdict(text: &str) {
    if let Err(error) = print_result(text) {
        print_error(&error);
    }
}

/// Without a terminal there is nobody to ask, and the answer is no.
pub fn confirm(question: &str) -> bool {
    say(&format!("{question} [y/N]"));
    let mut answer = String::new();
    if !io::stdin().is_terminal() || io::stdin().read_line(&mut answer).is_err() {
        return false;
    }
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
