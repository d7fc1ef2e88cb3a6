//! `run`: the main job.

use std::path::PathBuf;

use super::loading::{CheckedPlan, PlanArgs};
use super::perform::{Options, Performance, header, new_file};
use super::refused;
use crate::executor::{Halt, Output, Rendezvous};
use crate::hash::sha256_json;
use crate::plan::Access;
use crate::plan::HumanDuration;
use crate::planner;
use crate::results::{Exit, Header, Source};

/// The variables with a shard's index and the number of shards, under each scheduler.
const SCHEDULERS: [[&str; 2]; 3] = [
    ["JOB_COMPLETION_INDEX", "JOB_COMPLETIONS"],
    ["SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];
pub const MAX_SHARDS: u32 = 1024;

/// Perform a plan, save the results and judge its gates
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferplan run plan.toml --simulate\n  inferplan run plan.toml --out new.jsonl --baseline main.jsonl"
)]
pub struct Args {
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
    options: Options,
    #[command(flatten)]
    plan: PlanArgs,
    /// Perform share I of N, from 0. `{shard}` in --out becomes I [default: from Kubernetes or Slurm]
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

pub fn main(args: Args) -> Result<Exit, Halt> {
    let checked = args.plan.load(if args.simulate {
        Access::Rehearse
    } else {
        Access::Run
    })?;
    let source = Source {
        path: args.plan.plan.display().to_string(),
        working_folder: std::env::current_dir()
            .unwrap_or_default()
            .display()
            .to_string(),
        sha256: Some(checked.loaded.source_sha256()),
    };
    let header = Header {
        source: Some(source),
        selection: args.plan.selection.clone(),
        rehearsal: args.simulate,
        ..header(&checked, args.label.clone())?
    };
    let meeting = args.meeting(&checked, &header)?;
    let out = args.out.map(|out| {
        meeting.as_ref().map_or(out.clone(), |meeting| {
            out.to_string_lossy()
                .replace("{shard}", &meeting.index.to_string())
                .into()
        })
    });
    let path = new_file(out, &args.plan.plan, &header)?;
    Performance {
        checked: &checked,
        options: &args.options,
        rehearsal: args.simulate,
        meeting,
        earlier: None,
    }
    .perform(Output::New(path, Box::new(header)))
}

impl Args {
    fn meeting(&self, checked: &CheckedPlan, header: &Header) -> Result<Option<Rendezvous>, Halt> {
        let Some(folder) = self.rendezvous.clone() else {
            return Ok(None);
        };
        let (index, count) = match &self.shard {
            Some(shard) => shard.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok())),
            None => from_scheduler(),
        }
        .filter(|(index, count)| index < count && *count <= MAX_SHARDS)
        .ok_or_else(|| refused(format!("give --shard I/N, with I from 0 to N - 1 and N at most {MAX_SHARDS}, or run under a Kubernetes Indexed Job or Slurm")))?;
        let problems = planner::unshardable(&checked.loaded.plan, &checked.cells);
        if count > 1 && !problems.is_empty() {
            return Err(checked.loaded.refuse(&problems).into());
        }
        if count > 1 && self.simulate {
            return Err(refused(
                "each shard would have a simulator of its own; start one with `inferplan sim`, and give the plan its URL",
            ));
        }
        let work = sha256_json(&serde_json::json!([
            header.plan_sha256,
            header.inputs,
            header.selection,
            header.tool_version
        ]));
        Ok(Some(Rendezvous {
            index,
            count,
            folder,
            patience: self.shard_timeout.0,
            work,
        }))
    }
}

fn from_scheduler() -> Option<(u32, u32)> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
    let (index, count) = SCHEDULERS
        .iter()
        .find_map(|[index, count]| number(index).zip(number(count)))?;
    // A job array may count from 1.
    Some((
        index.checked_sub(number("SLURM_ARRAY_TASK_MIN").unwrap_or(0))?,
        count,
    ))
}
