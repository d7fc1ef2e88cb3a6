//! Where each reply first differs from the reference's, for workloads that keep their text.

use std::collections::HashMap;
use std::ops::ControlFlow;

use crate::analysis::cells::CellRuns;
use crate::analysis::pairing::PairedSitting;
use crate::results::{Divergence, Phase, PromptPlace, Results, RunRequests};

const MAX_REPLIES: usize = 4096;
const SHOWN_CHARS: usize = 24;

struct KeptReply {
    place: PromptPlace,
    text: String,
}

/// The first reply to each prompt, by the prompt's hash.
fn kept_replies(results: &Results, cell: &CellRuns) -> HashMap<String, KeptReply> {
    let mut replies = HashMap::new();
    for run in cell.valid().filter(|_| results.can_read_requests()) {
        // A request that cannot be read again only shortens the list.
        let _ = results.requests_of(&run.id).visit(
            |_| true,
            |_, request| {
                if request.phase != Phase::Measure || !request.ok {
                    return ControlFlow::Continue(());
                }
                let place = request.place();
                let Some(text) = request.text.filter(|_| replies.len() < MAX_REPLIES) else {
                    return ControlFlow::Break(());
                };
                let text = text.reasoning + &text.answer + &text.arguments.concat();
                replies
                    .entry(request.prompt_sha256)
                    .or_insert(KeptReply { place, text });
                ControlFlow::Continue(())
            },
        );
    }
    replies
}

pub fn divergences(
    reference: &PairedSitting,
    results: &Results,
    cell: &CellRuns,
) -> Vec<Divergence> {
    let keeps_text = |table: &serde_json::Value| table["keep_text"] == true;
    let mut workloads = results.header.plan["workload"]
        .as_object()
        .into_iter()
        .flat_map(|tables| tables.values());
    if !workloads.any(keeps_text) {
        return Vec::new();
    }
    let base = kept_replies(reference.results, &reference.cell);
    let new = kept_replies(results, cell).into_iter();
    new.filter_map(|(prompt, new)| divergence(&base.get(&prompt)?.text, &new))
        .collect()
}

fn divergence(base: &str, new: &KeptReply) -> Option<Divergence> {
    let at = base
        .chars()
        .zip(new.text.chars())
        .take_while(|(a, b)| a == b)
        .count();
    let excerpt = |text: &str, from: usize, len: usize| text.chars().skip(from).take(len).collect();
    (base != new.text).then(|| Divergence {
        place: new.place,
        at,
        shared: excerpt(base, at.saturating_sub(SHOWN_CHARS), at.min(SHOWN_CHARS)),
        base: excerpt(base, at, SHOWN_CHARS),
        new: excerpt(&new.text, at, SHOWN_CHARS),
    })
}
