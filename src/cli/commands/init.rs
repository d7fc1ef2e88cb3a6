//! `init`: writes a starter plan.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use crate::cli::error::CliError;
use crate::cli::output::say;
use crate::http_url::parse_url;
use crate::results::{Exit, WriteError};
use crate::secret::CredentialSearch;
use crate::text::shell_quoted;

/// Write a commented starter plan
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan init http://127.0.0.1:8000")]
pub struct InitArgs {
    /// The server's base URL. Without one, the plan uses the built-in simulator
    url: Option<String>,
    /// Where the plan goes. Never an existing file
    #[arg(long, value_name = "FILE", default_value = "plan.toml")]
    out: PathBuf,
}

pub fn main(args: InitArgs) -> Result<Exit, CliError> {
    let endpoint_line = match args.url {
        Some(url) => url_line(url)?,
        None => {
            r#"sim = true                      # for a real server: url = "http://127.0.0.1:8000""#
                .into()
        }
    };
    let plan = include_str!("starter.toml").replace("sim = true", &endpoint_line);
    let written = File::create_new(&args.out).and_then(|mut file| file.write_all(plan.as_bytes()));
    written.map_err(|error| WriteError::Open(args.out.clone(), error))?;
    say(&format!(
        "Wrote {0}. Next: inferplan run {0}",
        shell_quoted(&args.out)
    ));
    Ok(Exit::Passed)
}

fn url_line(mut url: String) -> Result<String, CliError> {
    if !url.contains("://") {
        url.insert_str(0, "http://");
    }
    parse_url(&url)?;
    if CredentialSearch::Url.finds_any(&url) {
        say(
            "That URL may hold a secret, so the plan reads it from the variable BASE_URL. Set \
             that before you run it.",
        );
        return Ok(r#"url = { env = "BASE_URL" }"#.into());
    }
    Ok(format!("url = {}", toml::Value::from(url.trim())))
}
