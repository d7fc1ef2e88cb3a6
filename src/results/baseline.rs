//! A small results file that is fit to commit: valid runs and hashes, with no timelines, addresses
//! or paths.

use super::reader::Results;
use super::records::{End, Header, Record, Run, ServerInfo};

pub struct Baseline {
    header: Header,
    pub runs: Vec<Run>,
    end: End,
}

impl Baseline {
    pub fn of(results: &Results) -> Self {
        let servers = results
            .servers
            .iter()
            .map(|(name, info)| (name.clone(), without_addresses(info)));
        let header = Header {
            plan: serde_json::Value::Null,
            source: None,
            inputs: Default::default(),
            servers: servers.collect(),
            ..results.header.clone()
        };
        // A skipped run shows that its rung was not simply left out.
        let settled = results.runs.values().filter(|run| run.status.is_settled());
        let is_complete = results.is_finished()
            && results.mixed_servers.is_empty()
            && results.runs.values().all(|run| run.status.is_settled());
        let end = End {
            time: header.time.clone(),
            exit: 0,
            stopped: (!is_complete).then(|| "taken from results that were not all valid".into()),
        };
        Self {
            header,
            runs: settled.map(without_detail).collect(),
            end,
        }
    }

    pub fn records(&self) -> Vec<Record<'_>> {
        let mut records = vec![Record::Header(&self.header)];
        records.extend(self.runs.iter().map(Record::Run));
        records.push(Record::End(&self.end));
        records
    }
}

fn without_addresses(info: &ServerInfo) -> ServerInfo {
    let mut model = info.model.as_str();
    // A model is often named by its path on the server.
    if model.starts_with(['/', '.', '~']) {
        model = model
            .rsplit('/')
            .find(|part| !part.is_empty())
            .unwrap_or(model);
    }
    ServerInfo {
        model: model.into(),
        url: None,
        snapshots: Default::default(),
        ..info.clone()
    }
}

fn without_detail(run: &Run) -> Run {
    let mut run = Run {
        spec: None,
        incidents: Vec::new(),
        counters: Default::default(),
        snapshots: Default::default(),
        errors: Vec::new(),
        warnings: Vec::new(),
        ..run.clone()
    };
    run.metrics.drop_unknown();
    for metrics in run.parts.values_mut() {
        metrics.drop_unknown();
    }
    run
}
