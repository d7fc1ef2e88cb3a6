//! `sim`: serves the simulator.

use crate::cli::error::CliError;
use crate::cli::output::say;
use crate::plan::SimSettings;
use crate::planner::validate::check_sim_settings;
use crate::results::Exit;
use crate::sim::Simulator;

/// Serve the simulator on loopback, until it is stopped
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferplan sim --port 8000 --slots 16")]
pub struct SimArgs {
    /// The port on 127.0.0.1. 0 takes any free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    #[command(flatten)]
    settings: SimSettings,
}

pub fn main(args: SimArgs) -> Result<Exit, CliError> {
    check_sim_settings(&args.settings)?;
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let simulator = Simulator::start(args.settings, args.port)
        .map_err(|error| CliError::CannotListen(args.port, error))?;
    say(&format!(
        "The simulator is serving at http://{}",
        simulator.address
    ));
    loop {
        std::thread::park();
    }
}
