//! `sim`: serves the simulator.

use super::{refused, say};
use crate::executor::Halt;
use crate::plan::SimSettings as Settings;
use crate::results::Exit;
use crate::sim::Simulator;

/// Serve the simulator on loopback, until it is stopped
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan sim --port 8000 --slots 16")]
pub struct Args {
    /// The port on 127.0.0.1. 0 takes any free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    #[command(flatten)]
    settings: Settings,
}

pub fn main(args: Args) -> Result<Exit, Halt> {
    args.settings.check().map_err(refused)?;
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let simulator = Simulator::start(args.settings, args.port)
        .map_err(|error| refused(format!("cannot listen on port {}: {error}", args.port)))?;
    say(&format!(
        "The simulator is serving at http://{}",
        simulator.address
    ));
    loop {
        std::thread::park();
    }
}
