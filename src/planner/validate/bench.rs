//! The rules for `[bench.NAME]`.

use std::ops::RangeInclusive;

use itertools::Itertools;
use serde_json::Value;

use super::table::TableCheck;
use crate::json::to_text;
use crate::plan::{
    Arrival, BENCH_KEYS, Bench, LoadAxis, MAX_CONTEXT, OneOrMany, Role, Search, ValueOrTable,
};

const MAX_STREAMS: u32 = 100_000;
const MAX_REPS: u32 = 10_000;
const MAX_REQUESTS: u64 = 1_000_000_000;
const RATES: RangeInclusive<f64> = 1e-3..=1e6;

fn values<T: Clone>(axis: &Option<OneOrMany<T>>) -> Vec<T> {
    axis.as_deref().unwrap_or_default().to_vec()
}

pub fn check(check: &mut TableCheck, bench: &Bench) {
    check.names("workload", "workload", values(&bench.workload));
    check.names("endpoint", "endpoint", values(&bench.endpoint));
    check.names("order", "endpoint", bench.order.iter().flatten());
    if bench.workload.is_none() && check.plan.workload.len() > 1 {
        check.report("", "say which `workload` this bench sends");
    }
    check.range("concurrency", values(&bench.concurrency), 1, MAX_STREAMS);
    check.range("context", values(&bench.context), 0, MAX_CONTEXT);
    check.range("warmup", bench.warmup, 0, 1000);
    check_length(check, bench);
    if bench
        .window
        .is_some_and(|window| window.from == 0 || window.from >= window.to)
    {
        check.report("window", "`from` must be at least 1, and less than `to`");
    }
    if let Some(background) = &bench.background {
        check.names("background.workload", "workload", [&background.workload]);
        check.range(
            "background.concurrency",
            background.concurrency,
            1,
            MAX_STREAMS,
        );
        check.range("background.context", [background.context], 0, MAX_CONTEXT);
    }
    for (index, column) in bench.columns.iter().flatten().enumerate() {
        check.figure(&format!("columns.{index}"), column);
    }
    check_arrivals(check, bench);
    if let Some(slo) = bench.slo {
        if [slo.ttft, slo.tpot, slo.e2e, slo.stall]
            .iter()
            .all(Option::is_none)
        {
            check.report("slo", "give `ttft`, `tpot`, `e2e` or `stall`");
        }
        if slo.share.is_some_and(|share| share.0 > 1.0) {
            check.report("slo.share", "`share` cannot be over 100%");
        }
    }
    if let Some(search) = bench.search {
        check_search(check, bench, search);
    }
}

/// How long a run is, and how many runs there are.
fn check_length(check: &mut TableCheck, bench: &Bench) {
    check.range("requests", bench.request_count(), 1, MAX_REQUESTS);
    check.range(
        "requests_per_stream",
        bench.requests_per_stream,
        1,
        1_000_000,
    );
    let lengths = [
        ("requests", bench.requests.is_some()),
        ("requests_per_stream", bench.requests_per_stream.is_some()),
        ("duration", bench.duration.is_some()),
    ];
    check.at_most_one("duration", &lengths);
    if bench.duration.is_some_and(|duration| duration.0.is_zero()) {
        check.report("duration", "`duration` must be more than 0");
    }
    let reps = bench.reps();
    check.range("reps", [reps.min, reps.max], 1, MAX_REPS);
    if let Some(ValueOrTable::Table(until)) = &bench.reps {
        check.require(
            (2..=reps.max).contains(&reps.min),
            "reps",
            "`min` must be from 2 to `max`",
        );
        check.figure("reps.metric", &until.metric);
    }
}

fn check_arrivals(check: &mut TableCheck, bench: &Bench) {
    if values(&bench.rate).iter().any(|rate| !RATES.contains(rate)) {
        check.report("rate", "a rate must be from 0.001 to 1,000,000");
    }
    let has_rate = bench.rate.is_some() || bench.searched_axis() == Some(LoadAxis::Rate);
    for (key, is_given) in [
        ("arrival", bench.arrival.is_some()),
        ("ramp", bench.ramp.is_some()),
    ] {
        let is_inherited = !check.plan.tree["defaults"]["bench"][key].is_null();
        if is_given && !has_rate && !is_inherited {
            check.report(key, format!("`{key}` needs a `rate`"));
        }
    }
    if has_rate && bench.requests_per_stream.is_some() {
        check.report(
            "requests_per_stream",
            "with a `rate`, give `requests` or `duration`",
        );
    }
    let is_gamma = bench.arrival == Some(Arrival::Gamma);
    let has_burstiness = bench.burstiness.is_some() || bench.vary.contains_key("burstiness");
    if is_gamma != has_burstiness && !bench.vary.contains_key("arrival") {
        check.report(
            "arrival",
            "`arrival = \"gamma\"` and `burstiness` go together",
        );
    }
    if bench
        .burstiness
        .is_some_and(|shape| !(0.01..=1e6).contains(&shape))
    {
        check.report("burstiness", "`burstiness` must be at least 0.01");
    }
    if bench
        .ramp
        .is_some_and(|ramp| ramp.from < 0.0 || ramp.over.0.is_zero())
    {
        check.report("ramp", "a ramp needs `from` of 0 or more, `over` some time");
    }
}

fn check_search(check: &mut TableCheck, bench: &Bench, search: Search) {
    check.require(
        bench.slo.is_some(),
        "search",
        "a search needs an `slo` to meet",
    );
    let lists_concurrency = search.axis == LoadAxis::Concurrency && bench.concurrency.is_some();
    if bench.rate.is_some() || lists_concurrency {
        check.report(
            "search",
            format!(
                "the search chooses the {}, so the bench cannot list the load",
                search.axis.name()
            ),
        );
    }
    let (min, max) = match search.axis {
        LoadAxis::Concurrency => (1.0, f64::from(MAX_STREAMS)),
        LoadAxis::Rate => RATES.into_inner(),
    };
    let from = search.from.unwrap_or(1.0);
    if from < min || from >= search.to || search.to > max {
        check.report(
            "search",
            format!("a search needs {min} <= from < to <= {max}"),
        );
    }
    if search.within.is_some_and(|within| within.0 < 1e-3) {
        check.report("search.within", "`within` must be at least 0.1%");
    }
}

/// Each axis must list at least one value, and none twice.
pub fn check_axes(check: &mut TableCheck, bench: &Bench) {
    let table = &check.plan.tree["bench"][check.name];
    for axis in BENCH_KEYS.keys_with(Role::Axis) {
        check_axis_values(check, &[axis], &table[axis]);
    }
    for axis in bench.vary.keys() {
        check_axis_values(check, &["vary", axis], &table["vary"][axis]);
    }
}

fn check_axis_values(check: &mut TableCheck, keys: &[&str], values: &Value) {
    let Some(values) = values.as_array() else {
        return;
    };
    if values.is_empty() {
        check.add(check.problem_at(keys, "an axis needs at least one value"));
    }
    if let Some(repeated) = values.iter().map(to_text).duplicates().next() {
        let problem = check.problem_at(keys, format!("`{repeated}` is listed twice"));
        check.add(problem.help("to repeat a cell, use `reps`"));
    }
}
