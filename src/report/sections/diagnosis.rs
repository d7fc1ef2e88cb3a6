//! Where a loss went, and what differs between two servers.

use itertools::Itertools;

use crate::metric::Unit;
use crate::results::{Breakdown, Diagnosis};

/// The cause, and then the figures that it was chosen from.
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
    let first_token = [
        step("first token", Unit::Milliseconds, |side| side.ttft_ms),
        step("queue", Unit::Milliseconds, |side| side.queue_ms),
        step("prefill", Unit::Milliseconds, |side| side.server_prefill_ms),
        step("the rest", Unit::Milliseconds, Breakdown::rest_of_ttft_ms),
    ];
    let decode = [
        step("ms a token", Unit::Milliseconds, |side| side.tpot_ms),
        step("ms a step", Unit::Milliseconds, |side| side.step_ms),
        step("tokens a step", Unit::Number, |side| {
            Some((side.tokens_per_step()? * 100.0).round() / 100.0)
        }),
    ];
    let memory = [
        step("hits", Unit::Fraction, |side| side.cache_hit_rate),
        step("preemptions", Unit::Number, |side| side.preemptions),
    ];

    let mut lines = vec![format!("cause: {}", diagnosis.cause)];
    if diagnosis.new_times.queue_ms.is_none() {
        lines[0] += " (the server does not report its own times)";
    } else if diagnosis.base_times.queue_ms.is_none() {
        lines[0] += " (the baseline does not have the server's own times)";
    }
    for (heading, steps) in [
        ("mean ms", &first_token[..]),
        ("decode", &decode),
        ("cache", &memory),
    ] {
        let known = steps.iter().flatten().join(", ");
        if !known.is_empty() {
            lines.push(format!("{heading}: {known}"));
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
    format!("The servers differ in {changes}")
}
