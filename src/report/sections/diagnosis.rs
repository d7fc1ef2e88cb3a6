//! Where a loss went, and what differs between two servers.

use itertools::Itertools;

use crate::metric::Unit;
use crate::results::{Breakdown, Diagnosis};

/// The cause, and under it the means that it was chosen from.
pub fn describe_diagnosis(diagnosis: &Diagnosis) -> Vec<String> {
    let step = |name: &str, unit: Unit, value: fn(&Breakdown) -> Option<f64>| {
        let sides = [&diagnosis.base_times, &diagnosis.new_times].map(value);
        let [base, new] =
            sides.map(|side| side.map_or("unknown".into(), |value| unit.format(value)));
        sides
            .iter()
            .any(Option::is_some)
            .then(|| format!("{name} {base} -> {new}"))
    };
    let time = |name: &str, value| step(name, Unit::Milliseconds, value);
    let first_token = [
        time("ttft_ms", |side| side.ttft_ms),
        time("queue", |side| side.queue_ms),
        time("prefill", |side| side.server_prefill_ms),
        time("the rest", Breakdown::rest_of_ttft_ms),
    ];
    let decode = [
        time("tpot_ms", |side| side.tpot_ms),
        time("step", |side| side.step_ms),
        step("tokens a step", Unit::Number, |side| {
            Some((side.tokens_per_step()? * 100.0).round() / 100.0)
        }),
    ];
    let cache = [
        step("cache hits", Unit::Fraction, |side| side.cache_hit_rate),
        step("preemptions", Unit::Number, |side| side.preemptions),
    ];

    let why_not = match (diagnosis.base_times.queue_ms, diagnosis.new_times.queue_ms) {
        _ if diagnosis.new_times.e2e_ms.is_none() => "",
        (_, None) => " (the server does not report its own times)",
        (None, _) => " (the baseline does not have the server's own times)",
        _ => "",
    };
    let mut lines = vec![format!("  cause: {}{why_not}", diagnosis.cause)];
    for steps in [&first_token[..], &decode, &cache] {
        let known = steps.iter().flatten().join(", ");
        if !known.is_empty() {
            lines.push(format!("    {known}"));
        }
    }
    lines
}

/// One line for the changes of any number of cells.
pub fn describe_server_changes<'a>(changes: impl Iterator<Item = &'a String>) -> String {
    let changes = changes.unique().join("; ");
    if changes.is_empty() {
        return "The two servers report the same version and settings.".into();
    }
    format!("The two servers differ: {changes}")
}
