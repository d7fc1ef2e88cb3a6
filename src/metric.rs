//! The name, unit and direction of every metric: one vocabulary for records, tables and gates.

use crate::text::suggest;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Milliseconds,
    Fraction,
    Number,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Better {
    Higher,
    Lower,
    /// It describes the load, so it cannot regress.
    Neither,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// One value a request, summarised over a run by `STATISTICS`.
    Request,
    /// One number a run.
    Run,
    /// One number a run for each draft position.
    Position,
    /// One number for a whole ladder or search.
    Ladder,
}

#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub scope: Scope,
    pub unit: Unit,
    pub better: Better,
}

pub const STATISTICS: [&str; 9] = ["n", "mean", "min", "p10", "p50", "p90", "p95", "p99", "max"];

/// The prefix of metrics that come from Prometheus series named in the plan.
pub const SERIES_PREFIX: &str = "server.";
pub const CAPACITY: &str = "capacity";
pub const OUTPUT_MATCH: &str = "output_match";

const fn metric(name: &'static str, scope: Scope, unit: Unit, better: Better) -> Metric {
    Metric {
        name,
        scope,
        unit,
        better,
    }
}

const SERIES: Metric = metric(SERIES_PREFIX, Scope::Run, Unit::Number, Better::Neither);

pub const CATALOGUE: &[Metric] = {
    use Better::{Higher, Lower, Neither};
    use Scope::{Ladder, Position, Request, Run};
    use Unit::{Fraction, Milliseconds, Number};
    &[
        metric("ttft_ms", Request, Milliseconds, Lower),
        metric("first_answer_ms", Request, Milliseconds, Lower),
        metric("e2e_ms", Request, Milliseconds, Lower),
        metric("e2e_tps", Request, Number, Higher),
        metric("decode_tps", Request, Number, Higher),
        metric("tpot_ms", Request, Milliseconds, Lower),
        metric("reasoning_tps", Request, Number, Higher),
        metric("answer_tps", Request, Number, Higher),
        metric("window_tps", Request, Number, Higher),
        metric("prefill_tps", Request, Number, Higher),
        metric("gap_ms", Request, Milliseconds, Lower),
        metric("stall_ms", Request, Milliseconds, Lower),
        metric("send_lag_ms", Request, Milliseconds, Lower),
        metric("prompt_tokens", Request, Number, Neither),
        metric("output_tokens", Request, Number, Neither),
        metric("reasoning_tokens", Request, Number, Neither),
        metric("output_tps", Run, Number, Higher),
        metric("input_tps", Run, Number, Higher),
        metric("request_rate", Run, Number, Higher),
        metric("offered_rate", Run, Number, Neither),
        metric("sent_rate", Run, Number, Neither),
        metric("span_tps", Run, Number, Higher),
        metric("steady_tps", Run, Number, Higher),
        metric("error_rate", Run, Fraction, Lower),
        metric("correct_rate", Run, Fraction, Higher),
        metric("short_rate", Run, Fraction, Lower),
        metric("cache_hit_rate", Run, Fraction, Higher),
        metric("expected_hit_rate", Run, Fraction, Neither),
        metric("peak_concurrency", Run, Number, Neither),
        metric("acceptance", Run, Fraction, Higher),
        metric("acceptance_by_position", Position, Fraction, Higher),
        metric("tokens_per_step", Run, Number, Higher),
        metric("goodput", Run, Number, Higher),
        metric("attainment", Run, Fraction, Higher),
        metric("background_before_tps", Run, Number, Higher),
        metric("background_during_tps", Run, Number, Higher),
        metric("background_after_tps", Run, Number, Higher),
        metric("background_stall_ms", Run, Milliseconds, Lower),
        metric("preemptions", Run, Number, Lower),
        metric("peak_queue", Run, Number, Lower),
        metric("peak_kv_usage", Run, Fraction, Lower),
        metric("gpu_power_w", Run, Number, Lower),
        metric("joules_per_token", Run, Number, Lower),
        metric("peak_gpu_temp_c", Run, Number, Lower),
        metric("min_available_mb", Run, Number, Higher),
        metric(OUTPUT_MATCH, Run, Fraction, Neither),
        metric(CAPACITY, Ladder, Number, Higher),
    ]
};

/// The metric behind the name of one figure, such as `ttft_ms.p95` or `output_tps`; or advice on the name.
pub fn find(figure: &str) -> Result<&'static Metric, String> {
    if figure.starts_with(SERIES_PREFIX) {
        return Ok(&SERIES);
    }
    let (name, part) = figure
        .split_once('.')
        .map_or((figure, None), |(name, part)| (name, Some(part)));
    let Some(metric) = CATALOGUE.iter().find(|metric| metric.name == name) else {
        let spelled = |metric: &Metric| match metric.scope {
            Scope::Request => format!("{}.{}", metric.name, part.unwrap_or("p50")),
            _ => metric.name.to_owned(),
        };
        return Err(suggest(figure, CATALOGUE.iter().map(spelled)));
    };
    match (metric.scope, part) {
        (Scope::Request, Some(part)) if STATISTICS.contains(&part) => Ok(metric),
        (Scope::Request, _) => Err(format!(
            "name one of {}, as in `{name}.p50`",
            STATISTICS.join(", ")
        )),
        (Scope::Position, Some(part)) if part.parse::<usize>().is_ok() => Ok(metric),
        (Scope::Position, _) => Err(format!("name a position, as in `{name}.0`")),
        (_, None) => Ok(metric),
        (_, Some(_)) => Err(format!("`{name}` is one number; did you mean `{name}`?")),
    }
}

pub fn unit_of(figure: &str) -> Unit {
    if figure.ends_with(".n") {
        Unit::Number
    } else {
        find(figure).map_or(Unit::Number, |metric| metric.unit)
    }
}

pub fn direction_of(figure: &str) -> Better {
    if figure.ends_with(".n") {
        Better::Neither
    } else {
        find(figure).map_or(Better::Neither, |metric| metric.better)
    }
}

/// A figure to three significant digits or so, without its unit.
pub fn show(figure: &str, value: f64) -> String {
    match value.abs() {
        _ if unit_of(figure) == Unit::Fraction => format!("{}%", (value * 1e3).round() / 10.0),
        size if size >= 100.0 || value.fract() == 0.0 => {
            format!(
                "{}{}",
                if value < 0.0 { "-" } else { "" },
                crate::text::with_commas(size.round() as u64)
            )
        }
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// A limit exactly as it was set.
pub fn show_limit(figure: &str, limit: f64) -> String {
    if unit_of(figure) == Unit::Fraction {
        format!("{}%", (limit * 1e8).round() / 1e6)
    } else {
        limit.to_string()
    }
}
