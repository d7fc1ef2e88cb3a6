//! `init`: writes a starter plan.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::{quoted, refused, say};
use crate::executor::Halt;
use crate::http_url::parse_url;
use crate::http_url::public_url;
use crate::results::Exit;

/// Write a commented starter plan
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan init http://127.0.0.1:8000")]
pub struct Args {
    /// The server's base URL. Without one, the plan uses the built-in simulator
    url: Option<String>,
    /// Where the plan goes. Never an existing file
    #[arg(long, value_name = "FILE", default_value = "plan.toml")]
    out: PathBuf,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    let url = args.url.map(|url| {
        if url.contains("://") {
            url
        } else {
            format!("http://{url}")
        }
    });
    url.as_deref().map(parse_url).transpose().map_err(refused)?;
    let place = match &url {
        None => {
            "sim = true                      # for a real server: url = \"http://127.0.0.1:8000\""
                .into()
        }
        Some(url) if public_url(url) == *url => format!("url = {}", toml::Value::from(url.trim())),
        Some(_) => {
            say(
                "That URL may hold a secret, so the plan reads it from the variable BASE_URL. Set that before you run it.",
            );
            "url = { env = \"BASE_URL\" }".into()
        }
    };
    let plan = include_str!("starter.toml").replace("sim = true", &place);
    let written = File::create_new(&args.out).and_then(|mut file| file.write_all(plan.as_bytes()));
    written.map_err(|error| refused(format!("cannot write {}: {error}", args.out.display())))?;
    say(&format!(
        "Wrote {0}. Next: inferplan run {0}",
        quoted(&args.out)
    ));
    Ok(Exit::Passed)
}
