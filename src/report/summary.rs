//! What a results file says: a table for each bench, the gates, and the verdict.

use indexmap::{IndexMap, IndexSet};

use super::columns::{axis_values, for_bench};
use super::comparison;
use super::document::{Document, Table, Tone};
use crate::analysis::{Capacity, CellRuns, by_cell, capacities, exit_of};
use crate::metric::{self, show};
use crate::planner::{describe, varying_axes};
use crate::results::{CellVerdict, Check, Exit, GateVerdict, Results, Run, Status, Verdict};
use crate::text::counted;

pub const SIMULATED: &str =
    "SIMULATED: these figures come from a model of an engine, and say nothing about a real server.";

pub fn of(results: &Results) -> Document {
    let mut document = Document::default();
    document.heading(results.name());
    about(results, &mut document);
    for (name, cells) in benches(results) {
        bench(results, name, &cells, &mut document);
    }
    comparison::between_endpoints(results, &mut document);
    gates(results, &mut document);
    let (tone, words) = verdict(results);
    document.heading("Verdict");
    document.line(tone, words);
    document
}

pub fn is_simulated(results: &Results) -> bool {
    results.header.simulated || results.runs.values().any(|run| run.simulated)
}

pub fn about(results: &Results, document: &mut Document) {
    if is_simulated(results) {
        let hurried = results
            .runs
            .values()
            .any(|run| run.rehearsal_speed.is_some_and(|speed| speed != 1.0));
        document.line(
            Tone::Doubtful,
            format!(
                "{SIMULATED}{}",
                if hurried {
                    " Time was scaled to keep the rehearsal short."
                } else {
                    ""
                }
            ),
        );
    }
    results.servers.iter().for_each(|(name, facts)| {
        document.line(Tone::Quiet, format!("{name}: {}", facts.summary()))
    });
    if let Some(shards) = results.header.merged_from {
        let skew = results
            .runs
            .values()
            .filter_map(|run| run.shard_skew_ms)
            .reduce(f64::max);
        let skew = skew
            .map(|skew| format!(", which started each run at most {skew:.1} ms apart"))
            .unwrap_or_default();
        document.line(
            Tone::Quiet,
            format!("Merged from {}{skew}.", counted(shards, "shard")),
        );
    }
    if results.torn {
        document.line(
            Tone::Doubtful,
            "The file's last line is torn, and was left out.",
        );
    }
}

/// Each bench's cells. A search's are put in order of load.
pub fn benches(results: &Results) -> IndexMap<&str, Vec<CellRuns<'_>>> {
    let mut benches = IndexMap::<&str, Vec<CellRuns>>::new();
    by_cell(results).into_values().for_each(|cell| {
        benches
            .entry(cell.runs[0].axis("bench"))
            .or_default()
            .push(cell)
    });
    for (name, cells) in &mut benches {
        if let Some(axis) = results.header.plan["bench"][*name]["search"]["axis"].as_str() {
            let ladder = |cell: &CellRuns| {
                cell.axes
                    .iter()
                    .filter(|(name, _)| *name != axis)
                    .map(|(_, value)| value.to_string())
                    .collect::<Vec<_>>()
            };
            cells.sort_by(|a, b| {
                ladder(a).cmp(&ladder(b)).then(
                    a.load(axis)
                        .unwrap_or_default()
                        .total_cmp(&b.load(axis).unwrap_or_default()),
                )
            });
        }
    }
    benches
}

pub fn bench(results: &Results, name: &str, cells: &[CellRuns], document: &mut Document) {
    let mut axes = varying_axes(cells.iter().map(|cell| cell.axes));
    if axes.is_empty() {
        axes.push("workload".into());
    }
    let is_telling = |axis: &&String| {
        !axes.contains(axis)
            && *axis != "bench"
            && !cells[0].axes[*axis].is_null()
            && cells[0].axes[*axis] != 0
    };
    let fixed: Vec<String> = cells[0].axes.keys().filter(is_telling).cloned().collect();
    let values = fixed
        .iter()
        .zip(axis_values(cells[0].axes, &fixed))
        .map(|(axis, value)| format!("{axis} {value}"));
    let runs = same_runs(cells).map(|runs| format!("{} a cell", counted(runs, "run")));
    document.heading(format!(
        "Bench {name} ({})",
        values.chain(runs).collect::<Vec<_>>().join(", ")
    ));
    let columns = for_bench(results, cells);
    let (whole, parts) = (
        table(cells, &axes, &columns, false),
        table(cells, &axes, &columns, true),
    );
    let is_thin = [&whole, &parts]
        .iter()
        .flat_map(|table| &table.rows)
        .flat_map(|row| &row[axes.len()..])
        .any(|text| text.ends_with('*'));
    document.table(whole);
    document.table(parts);
    if is_thin {
        document.line(
            Tone::Quiet,
            "* This percentile rests on too few samples in a run; raise `requests`.",
        );
    }
    document.lines(checks(cells).map(|words| (Tone::Quiet, words)));
    let found = capacities(results).into_iter().filter(|found| {
        found.cell.get("bench").is_some_and(|bench| bench == name)
            && (found.loads > 1 || found.capacity == 0.0)
    });
    document.lines(found.map(|found| (Tone::Plain, capacity_words(&found, &axes))));
    document.lines(troubles(cells, &axes));
}

/// The number of runs in each cell, if all have as many and all are valid. Then no column need say so.
fn same_runs(cells: &[CellRuns]) -> Option<usize> {
    let runs = cells.first()?.runs.len();
    cells
        .iter()
        .all(|cell| (cell.runs.len(), cell.valid().count()) == (runs, runs))
        .then_some(runs)
}

fn table(cells: &[CellRuns], axes: &[String], columns: &[String], by_part: bool) -> Table {
    fn parts_of<'a>(cell: &CellRuns<'a>) -> IndexSet<Option<&'a str>> {
        cell.valid()
            .flat_map(|run| run.parts.keys())
            .map(|part| Some(part.as_str()))
            .collect()
    }
    let counts_runs = !by_part && same_runs(cells).is_none();
    let parts: Vec<_> = cells
        .iter()
        .map(|cell| {
            if by_part {
                parts_of(cell)
            } else {
                [None].into()
            }
        })
        .collect();
    let rows = || {
        cells
            .iter()
            .zip(&parts)
            .flat_map(|(cell, parts)| parts.iter().map(move |part| (cell, *part)))
    };
    // Needles at different depths differ only in whether they were found.
    let is_by_depth = rows().all(|(_, part)| part.is_some_and(|part| part.starts_with("depth=")));
    let is_known = |figure: &&String| rows().any(|(cell, part)| cell.value(figure, part).is_some());
    let is_recall = |figure: &&String| {
        *figure == "correct_rate"
            || !is_by_depth
            || !columns.iter().any(|other| other == "correct_rate")
    };
    let columns: Vec<&String> = columns
        .iter()
        .filter(|figure| !by_part || (is_known(figure) && is_recall(figure)))
        .collect();
    let row = |(cell, part): (&CellRuns, Option<&str>)| {
        let figure = |figure: &&String| {
            cell.value(figure, part).map_or("-".into(), |value| {
                show(figure, value) + if cell.is_thin(figure, part) { "*" } else { "" }
            })
        };
        let runs = match cell.valid().count() {
            valid if valid == cell.runs.len() => valid.to_string(),
            0 => cell.runs[0].status.name(),
            valid => format!("{valid} of {}", cell.runs.len()),
        };
        let keys = axis_values(cell.axes, axes)
            .into_iter()
            .chain(part.map(String::from));
        keys.chain(columns.iter().map(figure))
            .chain(counts_runs.then_some(runs))
            .collect()
    };
    let keys = axes.iter().cloned().chain(by_part.then(|| "part".into()));
    let header = keys
        .chain(columns.iter().map(|figure| figure.to_string()))
        .chain(counts_runs.then(|| "runs".into()))
        .collect();
    Table {
        header,
        rows: rows().map(row).collect(),
        keys: axes.len() + usize::from(by_part),
    }
}

/// Which validity rules the bench's valid runs were shown to keep.
fn checks(cells: &[CellRuns]) -> Option<String> {
    type Rule = fn(&Run) -> Check;
    let rules: [(&str, Rule); 4] = [
        ("idle server", |run| run.checks.idle),
        ("cache mode", |run| run.checks.cache),
        ("prompt size", |run| run.checks.size),
        ("client kept up", |run| run.checks.load),
    ];
    let has = |rule: Rule, check| {
        cells
            .iter()
            .flat_map(CellRuns::valid)
            .any(|run| rule(run) == check)
    };
    let list = |label: &str, unverified: bool| {
        let names = rules.iter().filter(|(_, rule)| {
            has(*rule, Check::Unverified) == unverified
                && (unverified || has(*rule, Check::Verified))
        });
        Some(names.map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
            .filter(|names| !names.is_empty())
            .map(|names| format!("{label}: {names}."))
    };
    [list("Verified", false), list("Unverified", true)]
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a} {b}"))
}

fn capacity_words(found: &Capacity, axes: &[String]) -> String {
    let (axis, capacity) = (found.axis.name(), found.capacity);
    let held = match capacity {
        0.0 => "no load that was tried met the SLO".into(),
        _ => format!("{axis} {capacity}, in {}", counted(found.runs, "run")),
    };
    let broke = match (found.missed_at, found.missed.as_deref()) {
        (Some(load), Some("failed")) => format!("at {load}, requests failed"),
        (Some(load), limit) => format!(
            "at {load}, the `{}` limit was missed",
            limit.unwrap_or("slo")
        ),
        (None, _) => "nothing missed, so the true figure is higher".into(),
    };
    format!(
        "Capacity of {}: {held}; {broke}.",
        describe(&found.cell, axes)
    )
}

/// Everything that went wrong. What differs only in its numbers is said once.
fn troubles(cells: &[CellRuns], axes: &[String]) -> Vec<(Tone, String)> {
    let mut with_commas = IndexMap::<String, (Tone, String, String, usize)>::new();
    for run in cells
        .iter()
        .flat_map(|cell| &cell.runs)
        .filter(|run| run.status != Status::Skipped)
    {
        let reasons = run
            .reasons
            .iter()
            .map(|why| (Tone::Bad, run.status.name(), why.clone()));
        let of_run = |count: u64, what: &str| {
            format!("{count} of {}: {what}", counted(run.requests, "request"))
        };
        let mismatches = run
            .mismatches
            .iter()
            .map(|(why, count)| (Tone::Bad, "expect failed".into(), of_run(*count, why)));
        let unsaid = run.errors.iter().filter(|group| {
            run.status != Status::Interrupted
                && !run
                    .reasons
                    .iter()
                    .any(|why| why.ends_with(&group.error.message))
        });
        let errors = unsaid.map(|group| {
            (
                Tone::Doubtful,
                "errors".into(),
                format!(
                    "{}: {}",
                    counted(group.count, "request"),
                    group.error.message
                ),
            )
        });
        let warnings = run
            .warnings
            .iter()
            .map(|why| (Tone::Doubtful, "note".into(), why.clone()));
        for (tone, label, words) in reasons.chain(mismatches).chain(errors).chain(warnings) {
            let shape = format!(
                "{label}{}",
                words.replace(|c: char| c.is_ascii_digit() || "s,.".contains(c), "")
            );
            with_commas
                .entry(shape)
                .or_insert_with(|| {
                    (
                        tone,
                        format!("{label} ({} rep {}", describe(&run.cell, axes), run.rep + 1),
                        words,
                        0,
                    )
                })
                .3 += 1;
        }
    }
    with_commas.sort_by(|_, a, _, b| (a.0 != Tone::Bad).cmp(&(b.0 != Tone::Bad)));
    let line = |(tone, place, words, runs): (Tone, String, String, usize)| {
        (
            tone,
            format!(
                "{place}{}): {words}",
                if runs > 1 {
                    format!(", and {} more", runs - 1)
                } else {
                    String::new()
                }
            ),
        )
    };
    with_commas.into_values().map(line).collect()
}

pub fn verdict_words(gate: &GateVerdict, cell: &CellVerdict) -> String {
    let change = cell.change.map(|change| comparison::change_words(&change));
    [
        cell.value.map(|value| show(&gate.metric, value)),
        change,
        cell.note.clone(),
    ]
    .into_iter()
    .flatten()
    .collect::<Vec<_>>()
    .join("; ")
}

pub fn gates(results: &Results, document: &mut Document) {
    if results.gates.is_empty() {
        return;
    }
    document.heading("Gates");
    for gate in &results.gates {
        let tone = |status| match status {
            Verdict::Pass => Tone::Good,
            Verdict::Skipped => Tone::Quiet,
            Verdict::Inconclusive => Tone::Doubtful,
            Verdict::Fail => Tone::Bad,
        };
        let values = || gate.cells.iter().filter_map(|cell| cell.value);
        let found = match [values().reduce(f64::min), values().reduce(f64::max)]
            .map(|value| value.map(|value| metric::show(&gate.metric, value)))
        {
            _ if gate.cells.is_empty() => "none of its cells was chosen to run".into(),
            [Some(least), Some(most)] if least != most => {
                format!("{least} to {most} in {}", counted(gate.cells.len(), "cell"))
            }
            [Some(value), _] => format!("{value} in {}", counted(gate.cells.len(), "cell")),
            _ => "no data".into(),
        };
        document.line(
            tone(gate.status),
            format!(
                "{}  {}: {} {} ({found})",
                gate.status.name().to_uppercase(),
                gate.name,
                gate.metric,
                gate.rule
            ),
        );
        let axes = varying_axes(gate.cells.iter().map(|cell| &cell.cell));
        let mut worst: Vec<&CellVerdict> = gate
            .cells
            .iter()
            .filter(|cell| cell.status != Verdict::Pass)
            .collect();
        worst.sort_by_key(|cell| std::cmp::Reverse(cell.status));
        document.lines(worst.iter().map(|cell| {
            (
                Tone::Quiet,
                format!(
                    "  {} in {}: {}",
                    cell.status.name(),
                    describe(&cell.cell, &axes),
                    verdict_words(gate, cell)
                ),
            )
        }));
        let caveat = gate
            .cells
            .iter()
            .filter(|cell| cell.status == Verdict::Pass)
            .find_map(|cell| cell.note.as_ref());
        document.lines(caveat.map(|note| (Tone::Quiet, format!("  note: {note}"))));
    }
}

pub fn verdict(results: &Results) -> (Tone, String) {
    let count = |status: Status| {
        results
            .runs
            .values()
            .filter(|run| run.status == status)
            .count()
    };
    let gates = |status: Verdict| {
        results
            .gates
            .iter()
            .filter(|gate| gate.status == status)
            .count()
    };
    let wrong: u64 = results
        .runs
        .values()
        .flat_map(|run| run.mismatches.values())
        .sum();
    let some = |number: usize, noun: &str, verb: &str| {
        (number > 0).then(|| format!("{} {verb}", counted(number, noun)))
    };
    let facts = [
        Some(counted(count(Status::Ok), "valid run")),
        some(count(Status::Failed), "run", "failed"),
        some(count(Status::Invalid), "run", "invalid"),
        some(count(Status::Skipped), "run", "skipped"),
        some(wrong as usize, "answer", "wrong"),
        some(gates(Verdict::Fail), "gate", "failed"),
        some(gates(Verdict::Inconclusive), "gate", "inconclusive"),
        some(gates(Verdict::Pass), "gate", "passed"),
        some(gates(Verdict::Skipped), "gate", "skipped"),
        (!results.is_finished()).then(|| "the plan did not run to its end".into()),
    ];
    let (tone, word) = match exit_of(results, &results.gates) {
        _ if results
            .end
            .as_ref()
            .is_some_and(|end| end.exit == Exit::Interrupted.code()) =>
        {
            (Tone::Doubtful, "INTERRUPTED")
        }
        Exit::Passed if results.header.shard.is_some() => {
            (Tone::Plain, "ONE SHARD, to be merged before it is judged")
        }
        Exit::Passed => (Tone::Good, "PASS"),
        Exit::Failed => (Tone::Bad, "FAIL"),
        Exit::Inconclusive => (Tone::Doubtful, "INCONCLUSIVE"),
        _ => (Tone::Bad, "NO VALID MEASUREMENT"),
    };
    let simulated = if is_simulated(results) {
        " (simulated)"
    } else {
        ""
    };
    (
        tone,
        format!(
            "{word}{simulated}: {}.",
            facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        ),
    )
}
