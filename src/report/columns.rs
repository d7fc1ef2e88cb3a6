//! Which figures a bench's table shows.

use serde_json::Value;

use crate::analysis::CellRuns;
use crate::json::{Object, to_text};
use crate::metric::{self, Better};
use crate::results::Results;
use crate::text::with_commas;

/// The plan's `columns`, or else those that the bench's own runs make interesting.
pub fn for_bench(results: &Results, cells: &[CellRuns]) -> Vec<String> {
    let chosen = cells.first().and_then(|cell| {
        results.header.plan["bench"][cell.runs[0].axis("bench")]["columns"].as_array()
    });
    if let Some(columns) = chosen {
        return columns.iter().map(to_text).collect();
    }
    let values = |figure: &'static str| {
        cells
            .iter()
            .filter_map(move |cell| cell.value(figure, None))
    };
    let (has, rises) = (
        |figure| values(figure).next().is_some(),
        |figure| values(figure).any(|value| value > 0.0),
    );
    let is_sized = cells
        .iter()
        .any(|cell| cell.load("context").is_some_and(|context| context > 0.0));
    let has_tail = cells
        .iter()
        .any(|cell| cell.valid().next().is_some() && !cell.is_thin("ttft_ms.p95", None));
    let (is_open, decodes, is_probe) =
        (has("sent_rate"), has("decode_tps.p50"), has("correct_rate"));
    let wanted = [
        ("sent_rate", is_open),
        ("request_rate", is_open || !has("output_tps")),
        ("input_tps", !has("output_tps")),
        ("ttft_ms.p50", true),
        (
            if has_tail {
                "ttft_ms.p95"
            } else {
                "ttft_ms.max"
            },
            !is_probe,
        ),
        ("prefill_tps.p50", is_sized),
        ("decode_tps.p50", true),
        ("window_tps.p50", true),
        ("e2e_ms.p50", !decodes || !is_sized),
        ("e2e_tps.p50", !decodes),
        ("output_tps", true),
        ("output_tokens.mean", !is_open),
        ("send_lag_ms.p95", is_open),
        ("goodput", true),
        ("attainment", true),
        ("correct_rate", true),
        (
            "cache_hit_rate",
            values("cache_hit_rate").any(|rate| rate > 0.0)
                && (has("expected_hit_rate")
                    || is_sized
                    || is_open
                    || cells
                        .iter()
                        .any(|cell| cell.runs[0].parts.contains_key("turn=1"))),
        ),
        ("expected_hit_rate", true),
        ("acceptance", true),
        ("background_before_tps", true),
        ("background_during_tps", true),
        ("background_after_tps", true),
        ("background_stall_ms", true),
        ("error_rate", rises("error_rate")),
        ("preemptions", rises("preemptions")),
        ("joules_per_token", true),
    ];
    let mut columns: Vec<&str> = wanted
        .into_iter()
        .filter(|(figure, is_wanted)| *is_wanted && has(figure))
        .map(|(figure, _)| figure)
        .collect();
    // These give way, so that the table stays one screen wide.
    for spare in [
        "e2e_ms.p50",
        "request_rate",
        "output_tokens.mean",
        "ttft_ms.max",
        "acceptance",
        "prefill_tps.p50",
    ] {
        let is_crowded = columns.len() > 7;
        columns.retain(|figure| !is_crowded || *figure != spare);
    }
    columns.into_iter().map(String::from).collect()
}

/// The figures of a cell whose change means something.
pub fn for_comparison(results: &Results, cell: &CellRuns) -> Vec<String> {
    let gated = results.gates.iter().map(|gate| gate.metric.clone());
    let figures: indexmap::IndexSet<String> = for_bench(results, std::slice::from_ref(cell))
        .into_iter()
        .chain(gated)
        .chain(["output_tokens.mean".into()])
        .collect();
    figures
        .into_iter()
        .filter(|figure| {
            (metric::direction_of(figure) != Better::Neither || figure == "output_tokens.mean")
                && figure != "send_lag_ms.p95"
        })
        .collect()
}

/// A cell's value on each of `axes`, as a table shows it.
pub fn axis_values(cell: &Object, axes: &[String]) -> Vec<String> {
    let show = |value: Option<&Value>| match value {
        None | Some(Value::Null) => "-".into(),
        Some(value) => value.as_u64().map_or_else(|| to_text(value), with_commas),
    };
    axes.iter().map(|axis| show(cell.get(axis))).collect()
}
