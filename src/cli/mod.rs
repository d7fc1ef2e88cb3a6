//! The command line: arguments and printing.

mod arguments;
mod commands;
mod error;
mod output;
mod perform;
mod progress;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::commands::{
    baseline, compare, doctor, gate, history, init, job, merge, plan, report, rerun, resume, run,
    sim,
};
use self::output::{print_error, print_result};

const AFTER_HELP: &str = "\
Start with:
  inferplan init http://127.0.0.1:8000     writes plan.toml
  inferplan run plan.toml                  add --simulate to try it without a server

Exit codes:
  0  measured, and every gate and expect holds    3    no valid measurement
  1  a gate or an expect failed                   4    a gate is inconclusive
  2  the plan or command is wrong; no load sent   130  interrupted; results so far are saved";

/// Benchmarks LLM inference servers from a TOML plan, with numbers that can gate a merge
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::InitArgs),
    Plan(plan::PlanCommandArgs),
    Doctor(doctor::DoctorArgs),
    Run(run::RunArgs),
    Resume(resume::ResumeArgs),
    Rerun(rerun::RerunArgs),
    Report(report::ReportArgs),
    Compare(compare::CompareArgs),
    Gate(gate::GateArgs),
    Baseline(baseline::BaselineArgs),
    History(history::HistoryArgs),
    Merge(merge::MergeArgs),
    Job(job::JobArgs),
    Sim(sim::SimArgs),
    /// Print the JSON Schema of plans, for an editor, or of results
    #[command(
        after_help = "Example:\n  inferplan schema > plan.schema.json\n\nThen begin a plan with \
                      the line `#:schema plan.schema.json`."
    )]
    Schema {
        /// Which schema
        #[arg(value_enum, default_value_t)]
        of: SchemaOf,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  inferplan completions bash > \
                            ~/.local/share/bash-completion/completions/inferplan")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum SchemaOf {
    #[default]
    Plan,
    Results,
}

/// The command line's grammar.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Init(args) => init::main(args),
        Command::Plan(args) => plan::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Run(args) => run::main(args),
        Command::Resume(args) => resume::main(args),
        Command::Rerun(args) => rerun::main(args),
        Command::Report(args) => report::main(args),
        Command::Compare(args) => compare::main(args),
        Command::Gate(args) => gate::main(args),
        Command::Baseline(args) => baseline::main(args),
        Command::History(args) => history::main(args),
        Command::Merge(args) => merge::main(args),
        Command::Job(args) => job::main(args),
        Command::Sim(args) => sim::main(args),
        Command::Schema { of } => {
            let schema = match of {
                SchemaOf::Plan => crate::plan::schema(),
                SchemaOf::Results => crate::results::schema(),
            };
            print_result(&format!("{schema:#}\n"))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "inferplan", &mut script);
            print_result(&String::from_utf8_lossy(&script))
        }
    };
    let exit = outcome.unwrap_or_else(|error| {
        print_error(&error);
        error.exit()
    });
    exit.code().into()
}
