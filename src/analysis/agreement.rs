//! How often greedy decoding gave the same output twice.

use std::collections::HashMap;

use serde::Serialize;

use super::cells::CellRuns;
use super::optional_math::ratio;
use super::pairing::{Pairing, RunPair};
use crate::results::Run;

/// How many pairs of outputs were the same.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Agreement {
    pub same: u64,
    pub of: u64,
}

impl Agreement {
    fn add(&mut self, is_same: bool) {
        self.same += u64::from(is_same);
        self.of += 1;
    }

    /// Adds the greedy runs among `pairs`.
    pub fn add_pairs(&mut self, pairs: &[RunPair]) {
        for pair in pairs.iter().filter(|pair| is_greedy(pair.base)) {
            for (base, new) in pair.base.hashes.iter().zip(&pair.new.hashes) {
                // A request that now fails has not given the same output.
                if base.index == new.index && base.prompt == new.prompt && base.output.is_some() {
                    self.add(base.output == new.output);
                }
            }
        }
    }

    /// How often the baseline gave one prompt the same output twice. Only that much agreement can
    /// be expected.
    pub fn within_base(pairing: &Pairing) -> Self {
        let mut agreement = Self::default();
        let mut last_outputs = HashMap::new();
        let runs = pairing.latest_cells().flat_map(CellRuns::valid);
        for run in runs.filter(|run| is_greedy(run)) {
            for hashes in &run.hashes {
                let Some(output) = &hashes.output else {
                    continue;
                };
                let request = (
                    run.axis("endpoint"),
                    run.axis("workload"),
                    run.terms.get("max_tokens"),
                    &hashes.prompt,
                );
                if let Some(earlier) = last_outputs.insert(request, output) {
                    agreement.add(earlier == output);
                }
            }
        }
        agreement
    }

    pub fn share(self) -> Option<f64> {
        ratio(self.same as f64, self.of as f64)
    }
}

/// A mix has a temperature for each of its workloads.
pub fn is_greedy(run: &Run) -> bool {
    let temperatures: Vec<_> = run
        .terms
        .iter()
        .filter(|(key, _)| key.ends_with("temperature"))
        .collect();
    !temperatures.is_empty()
        && temperatures
            .iter()
            .all(|(_, value)| value.as_f64() == Some(0.0))
}
