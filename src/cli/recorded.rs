//! The plan inside a results file, which may have come from anyone.

use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::loading::{CheckedPlan, Sets, sha256_of};
use super::{refused, say};
use crate::executor::Halt;
use crate::http_url::public_url;
use crate::plan::{Access, Plan, PlanSource};
use crate::results::{Header, Results};

/// Where the plan's file would be: from here, or from where it was run.
pub fn plan_paths(header: &Header) -> Vec<PathBuf> {
    let paths = header.source.iter().flat_map(|source| {
        [
            PathBuf::from(&source.path),
            Path::new(&source.working_folder).join(&source.path),
        ]
    });
    paths.collect()
}

/// The folder that the recorded plan's paths start from. A checkout that has moved is found by its files.
pub fn folder(results: &Results) -> PathBuf {
    let parent = |path: &Path| path.parent().unwrap_or(Path::new("")).to_owned();
    let (plans, inputs) = (plan_paths(&results.header), &results.header.inputs);
    let candidates: Vec<PathBuf> = plans
        .iter()
        .chain([&results.path])
        .map(|path| parent(path))
        .collect();
    let holds_inputs = |folder: &&PathBuf| {
        !inputs.is_empty() && inputs.keys().all(|name| folder.join(name).is_file())
    };
    let with_inputs: Vec<&PathBuf> = candidates.iter().filter(holds_inputs).collect();
    let is_unchanged = |folder: &&&PathBuf| {
        with_inputs.len() > 1
            && inputs
                .iter()
                .all(|(name, hash)| sha256_of(&folder.join(name)).is_ok_and(|found| found == *hash))
    };
    let by_inputs = with_inputs
        .iter()
        .find(is_unchanged)
        .or(with_inputs.first())
        .map(|folder| folder.to_path_buf());
    by_inputs
        .or_else(|| {
            plans
                .iter()
                .rfind(|plan| plan.is_file())
                .map(|plan| parent(plan))
        })
        .unwrap_or_else(|| candidates[0].clone())
}

pub fn load(results: &Results, sets: &Sets, access: Access) -> Result<CheckedPlan, Halt> {
    if results.header.plan.is_null() {
        return Err(refused(format!(
            "{} is a baseline, and holds no plan",
            results.path.display()
        )));
    }
    let folder = if access == Access::Offline {
        PathBuf::new()
    } else {
        folder(results)
    };
    CheckedPlan::new(
        PlanSource::Recorded(&results.header.plan, &folder),
        sets,
        &results.header.selection,
        access,
    )
}

pub fn load_to_run(results: &Results, sets: &Sets) -> Result<CheckedPlan, Halt> {
    load(
        results,
        sets,
        if results.header.rehearsal {
            Access::Rehearse
        } else {
            Access::Run
        },
    )
}

/// The inputs whose contents are not what the file recorded.
pub fn changed_inputs<'a>(
    header: &Header,
    now: &'a indexmap::IndexMap<String, String>,
) -> Vec<&'a String> {
    now.iter()
        .filter(|(name, hash)| {
            header
                .inputs
                .get(*name)
                .is_some_and(|recorded| recorded != *hash)
        })
        .map(|(name, _)| name)
        .collect()
}

pub fn is_fingerprint(plan: &Plan, name: &String) -> bool {
    plan.endpoint
        .values()
        .any(|endpoint| endpoint.fingerprint.contains(name))
}

/// What a plan would take from this machine that its author may have no right to, and the hosts that would get it.
#[derive(PartialEq)]
pub struct Exposure {
    taken: IndexSet<String>,
    hosts: IndexSet<String>,
}

impl Exposure {
    pub fn of(checked: &CheckedPlan) -> Self {
        let (loaded, here) = (
            &checked.loaded,
            Path::new(".").canonicalize().unwrap_or_default(),
        );
        let (needs, plan) = (&loaded.dependencies, &loaded.plan);
        let variables = needs
            .variables
            .keys()
            .filter(|name| std::env::var_os(name).is_some())
            .map(|name| format!("the variable {name}"));
        let real = |name: &String| loaded.path(name).canonicalize().ok();
        let sent = needs
            .inputs
            .iter()
            .filter(|name| !is_fingerprint(plan, name) || needs.has_private_text)
            .filter_map(real)
            .filter(|path| !path.starts_with(&here));
        let files = needs
            .secret_files
            .iter()
            .filter_map(real)
            .chain(sent)
            .map(|path| format!("the file {}", path.display()));
        let logins = plan
            .telemetry
            .values()
            .filter_map(|host| host.destination())
            .map(|host| format!("your ssh login to {host}"));
        let urls = plan
            .endpoint
            .values()
            .flat_map(|endpoint| [&endpoint.url, &endpoint.metrics_url, &endpoint.proxy]);
        let urls = urls
            .chain(plan.telemetry.values().map(|host| &host.metrics_url))
            .flatten();
        // A URL can come from a variable, and only its origin is safe to show.
        let origin = |url: &String| {
            crate::http_url::parse_url(url).map_or_else(
                |_| public_url(url),
                |url| url.origin().ascii_serialization(),
            )
        };
        Self {
            taken: variables.chain(files).chain(logins).collect(),
            hosts: urls.map(origin).collect(),
        }
    }

    /// Names what would be used and where it would go, and asks.
    pub fn confirm(&self, file: &Path) -> Result<(), Halt> {
        if self.taken.is_empty() || self.hosts.is_empty() {
            return Ok(());
        }
        let list = |items: &IndexSet<String>| items.iter().cloned().collect::<Vec<_>>().join(", ");
        say(&format!(
            "The plan in {} uses {}, and sends requests to {}.",
            file.display(),
            list(&self.taken),
            list(&self.hosts)
        ));
        say("Go on? [y/N]");
        let mut answer = String::new();
        let is_yes = stdin().is_terminal()
            && stdin().read_line(&mut answer).is_ok()
            && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
        is_yes.then_some(()).ok_or_else(|| {
            refused(
                "nothing was sent; if you trust this file, answer yes on a terminal or add --yes",
            )
        })
    }
}
