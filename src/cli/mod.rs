//! One file for each command. Results go to standard output, and everything else to standard error.

mod baseline;
mod compare;
mod doctor;
mod gate;
mod init;
mod job;
mod loading;
mod merge;
mod perform;
mod plan;
mod progress;
mod recorded;
mod report;
mod rerun;
mod resume;
mod run;
mod sim;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::executor::Halt;
use crate::results::Exit;
use crate::text::printable;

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
    Init(init::Args),
    Plan(plan::Args),
    Doctor(doctor::Args),
    Run(run::Args),
    Resume(resume::Args),
    Rerun(rerun::Args),
    Report(report::Args),
    Compare(compare::Args),
    Gate(gate::Args),
    Baseline(baseline::Args),
    Merge(merge::Args),
    Job(job::Args),
    Sim(sim::Args),
    /// Print the JSON Schema of plans, for an editor, or of results
    #[command(
        after_help = "Example:\n  inferplan schema > plan.schema.json\n\nThen begin a plan with the line `#:schema plan.schema.json`."
    )]
    Schema {
        /// Which schema
        #[arg(default_value = "plan", value_parser = ["plan", "results"])]
        of: String,
    },
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  inferplan completions bash > ~/.local/share/bash-completion/completions/inferplan"
    )]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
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
        Command::Merge(args) => merge::main(args),
        Command::Job(args) => job::main(args),
        Command::Sim(args) => sim::main(args),
        Command::Schema { of } => emit(&format!(
            "{:#}\n",
            if of == "plan" {
                crate::plan::schema()
            } else {
                crate::results::schema()
            }
        )),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "inferplan", &mut script);
            emit(&String::from_utf8_lossy(&script))
        }
    };
    let exit = outcome.unwrap_or_else(|halt| {
        complain(&halt);
        halt.exit()
    });
    exit.code().into()
}

/// The command, or a file that it names, is wrong.
fn refused(why: impl std::fmt::Display) -> Halt {
    Halt::Refused(printable(&why.to_string()))
}

fn complain(halt: &Halt) {
    match halt {
        // A plan's problems are laid out over several lines.
        Halt::Refused(why) => why
            .split('\n')
            .enumerate()
            .for_each(|(at, line)| say(&format!("{}{line}", if at == 0 { "error: " } else { "" }))),
        Halt::NoMeasurement(why) | Halt::Untidy(why) => say(&format!("error: {why}")),
        Halt::Interrupted => say("interrupted"),
    }
}

/// One line on standard error. If that is closed there is nobody to tell, and no reason to stop.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Writes a command's result.
fn emit(text: &str) -> Result<Exit, Halt> {
    let mut out = io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written
        .map(|()| Exit::Passed)
        .map_err(|error| Halt::NoMeasurement(format!("cannot write to standard output: {error}")))
}

/// Writes a result whose verdict stands whether or not anyone reads it.
fn emit_beside(exit: Exit, text: &str) -> Exit {
    emit(text).err().iter().for_each(complain);
    exit
}

/// A word that a shell takes as it is.
fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    shlex::try_quote(&word.as_ref().to_string_lossy()).map_or_else(|_| "''".into(), Into::into)
}
