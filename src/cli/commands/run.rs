//! `run`: the main job.

use std::path::PathBuf;

use crate::cli::arguments::PlanArgs;
use crate::cli::error::CliError;
use crate::cli::perform::{PerformArgs, new_file, perform};
use crate::executor::Invocation;
use crate::plan::{Access, HumanDuration};
use crate::recorder::new_header;
use crate::results::{Exit, Source};
use crate::shard::{Rendezvous, ShardIndex};

/// Perform a plan, save the results and judge its gates
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferplan run plan.toml --simulate\n  inferplan run plan.toml \
                  --out new.jsonl --baseline main.jsonl"
)]
pub struct RunArgs {
    /// Where the results go. Never an existing file [default: results/PLAN-TIME.jsonl]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A name for the configuration under test
    #[arg(long)]
    label: Option<String>,
    /// Rehearse against the built-in simulator, in place of every endpoint
    #[arg(long)]
    simulate: bool,
    #[command(flatten)]
    perform: PerformArgs,
    #[command(flatten)]
    plan: PlanArgs,
    /// Perform share I of N, from 0. `{shard}` in --out becomes I [default: from Kubernetes or
    /// Slurm]
    #[arg(
        long,
        value_name = "I/N",
        requires = "rendezvous",
        help_heading = "Several machines"
    )]
    shard: Option<String>,
    /// A directory that all the shards can write to
    #[arg(
        long,
        value_name = "DIR",
        requires = "out",
        help_heading = "Several machines"
    )]
    rendezvous: Option<PathBuf>,
    /// How long another shard may be absent or silent
    #[arg(
        long,
        value_name = "TIME",
        default_value = "5m",
        help_heading = "Several machines"
    )]
    shard_timeout: HumanDuration,
}

pub fn main(args: RunArgs) -> Result<Exit, CliError> {
    let mut plan = args.plan.load(Access::for_run(args.simulate))?;
    let mut header = new_header(&plan.loaded)?;
    header.label = args.label.or(header.label);
    header.source = Some(Source::new(
        &args.plan.plan,
        Some(plan.loaded.source_sha256()),
    ));
    header.selection = args.plan.selection;
    header.rehearsal = args.simulate;

    let mut out = args.out;
    let mut rendezvous = None;
    if let Some(folder) = args.rendezvous {
        let shard = ShardIndex::find(args.shard.as_deref())?;
        if shard.count > 1 {
            plan.check_shardable()?;
            plan.forbid_extra_reps();
            if args.simulate {
                return Err(CliError::ShardedRehearsal);
            }
        }
        rendezvous = Some(Rendezvous::new(
            shard,
            folder,
            args.shard_timeout.0,
            &header,
        ));
        out = out.map(|path| {
            path.to_string_lossy()
                .replace("{shard}", &shard.index.to_string())
                .into()
        });
    }
    let invocation = Invocation {
        plan: &plan,
        is_rehearsal: args.simulate,
        rendezvous,
        earlier: None,
    };
    perform(
        invocation,
        new_file(out, &args.plan.plan, header)?,
        &args.perform,
    )
}
