//! What a recorded plan would take from this machine that its author may have no right to, and who
//! would get it.

use std::fmt;
use std::path::Path;

use indexmap::IndexSet;
use itertools::Itertools;

use crate::http_url::parse_url;
use crate::plan::LoadedPlan;
use crate::secret::CredentialSearch;

#[derive(PartialEq)]
pub struct Exposure {
    taken: IndexSet<String>,
    hosts: IndexSet<String>,
}

impl Exposure {
    pub fn of(loaded: &LoadedPlan) -> Self {
        let dependencies = &loaded.dependencies;
        let plan = &loaded.plan;
        let mut taken = IndexSet::new();
        for name in dependencies
            .variables
            .keys()
            .filter(|name| std::env::var_os(name).is_some())
        {
            taken.insert(format!("the variable {name}"));
        }
        let real_path = |name: &String| loaded.path(name).canonicalize().ok();
        for path in dependencies.secret_files.iter().filter_map(real_path) {
            taken.insert(format!("the file {}", path.display()));
        }
        // A fingerprint is only hashed, unless a workload might read the same file.
        let fingerprints = plan.fingerprints();
        let may_be_sent =
            |name: &&String| dependencies.has_private_text || !fingerprints.contains(name);
        let working_folder = Path::new(".").canonicalize().unwrap_or_default();
        for path in dependencies
            .inputs
            .iter()
            .filter(may_be_sent)
            .filter_map(real_path)
        {
            if !path.starts_with(&working_folder) {
                taken.insert(format!("the file {}", path.display()));
            }
        }
        for host in plan
            .telemetry
            .values()
            .filter_map(|host| host.destination())
        {
            taken.insert(format!("your ssh login to {host}"));
        }

        let endpoint_urls = plan
            .endpoint
            .values()
            .flat_map(|endpoint| [&endpoint.url, &endpoint.metrics_url, &endpoint.proxy]);
        let telemetry_urls = plan.telemetry.values().map(|host| &host.metrics_url);
        let hosts = endpoint_urls
            .chain(telemetry_urls)
            .flatten()
            .map(|url| origin_of(url))
            .collect();
        Self { taken, hosts }
    }

    pub fn is_harmless(&self) -> bool {
        self.taken.is_empty() || self.hosts.is_empty()
    }
}

/// A URL can come from a variable, and only its origin is safe to show.
fn origin_of(url: &str) -> String {
    match parse_url(url) {
        Ok(url) => url.origin().ascii_serialization(),
        Err(_) => CredentialSearch::Url.hide(url),
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "uses {}, and sends requests to {}",
            self.taken.iter().join(", "),
            self.hosts.iter().join(", ")
        )
    }
}
