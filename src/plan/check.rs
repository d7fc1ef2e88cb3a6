//! Rules about a plan that its types cannot express.

use super::{Arrival, Bench, Endpoint, Gate, Length, LoadAxis, Plan, Problem, Workload};
use crate::metric::{self, Better, SERIES_PREFIX};
use crate::plan::ValueOrTable;
use crate::text::{suggest, with_commas};

pub const MAX_STREAMS: u32 = 100_000;
use super::MAX_CONTEXT;
const MAX_REPS: u32 = 10_000;
const MAX_REQUESTS: u64 = 1_000_000_000;

pub fn problems(plan: &Plan) -> Vec<Problem> {
    let mut found = Vec::new();
    for (kind, empty, example) in [
        (
            "endpoint",
            plan.endpoint.is_empty(),
            "with a `url`, or with `sim = true`",
        ),
        ("workload", plan.workload.is_empty(), "with a `prompt`"),
        ("bench", plan.bench.is_empty(), "with a `workload`"),
    ] {
        if empty {
            found.push(
                Problem::at(&[kind], format!("the plan has no {kind}"))
                    .help(format!("add [{kind}.NAME] {example}")),
            );
        }
    }
    if plan.finally.as_ref().is_some_and(Vec::is_empty) {
        found.push(Problem::at(&["finally"], "a command needs a program"));
    }
    plan.endpoint
        .iter()
        .for_each(|(name, table)| Check::new(plan, "endpoint", name, &mut found).endpoint(table));
    plan.workload
        .iter()
        .for_each(|(name, table)| Check::new(plan, "workload", name, &mut found).workload(table));
    plan.bench
        .iter()
        .for_each(|(name, table)| Check::new(plan, "bench", name, &mut found).bench(table));
    plan.gate
        .iter()
        .for_each(|(name, table)| Check::new(plan, "gate", name, &mut found).gate(table));
    for (name, host) in &plan.telemetry {
        let mut check = Check::new(plan, "telemetry", name, &mut found);
        host.problems()
            .into_iter()
            .for_each(|(key, why)| check.require(false, key, &why));
    }
    found
}

/// The rules for one table.
pub struct Check<'a> {
    plan: &'a Plan,
    table: [&'a str; 2],
    found: &'a mut Vec<Problem>,
}

impl<'a> Check<'a> {
    pub fn new(plan: &'a Plan, kind: &'a str, name: &'a str, found: &'a mut Vec<Problem>) -> Self {
        Self {
            plan,
            table: [kind, name],
            found,
        }
    }

    fn problem(&self, key: &str, message: impl ToString) -> Problem {
        let path: Vec<&str> = self
            .table
            .into_iter()
            .chain(key.split('.').filter(|key| !key.is_empty()))
            .collect();
        Problem::at(&path, message)
    }

    fn require(&mut self, holds: bool, key: &str, message: &str) {
        if !holds {
            self.found.push(self.problem(key, message));
        }
    }

    fn range<N: Into<u64>>(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = N>,
        least: u64,
        most: N,
    ) {
        let most = most.into();
        let holds = values
            .into_iter()
            .all(|value| (least..=most).contains(&value.into()));
        self.require(
            holds,
            key,
            &format!("`{key}` must be from {least} to {}", with_commas(most)),
        );
    }

    fn one_of(&mut self, key: &str, choices: &[(&str, bool)], required: bool) {
        let given = choices.iter().filter(|(_, given)| *given).count();
        let names: Vec<String> = choices
            .iter()
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        let message = format!(
            "give {} one of {}",
            if required { "exactly" } else { "at most" },
            names.join(", ")
        );
        self.require(given == 1 || (given == 0 && !required), key, &message);
    }

    fn names<'n>(&mut self, key: &str, kind: &str, names: impl IntoIterator<Item = &'n String>) {
        let known: Vec<&String> = self.plan.tree[kind]
            .as_object()
            .map(|all| all.keys().collect())
            .unwrap_or_default();
        for name in names.into_iter().filter(|name| !known.contains(name)) {
            self.found.push(
                self.problem(key, format!("there is no {kind} `{name}`"))
                    .help(suggest(name, &known)),
            );
        }
    }

    fn metric(&mut self, key: &str, figure: &str) -> bool {
        let series = || {
            self.plan
                .endpoint
                .values()
                .flat_map(|e| e.series.keys())
                .map(|name| format!("{SERIES_PREFIX}{name}"))
        };
        let advice = match metric::find(figure) {
            Ok(_) if figure.starts_with(SERIES_PREFIX) && !series().any(|name| name == figure) => {
                format!(
                    "it must be in an endpoint's `series`; {}",
                    suggest(figure, series())
                )
            }
            Ok(_) => return true,
            Err(advice) => advice,
        };
        self.found.push(
            self.problem(key, format!("unknown metric `{figure}`"))
                .help(advice),
        );
        false
    }

    fn endpoint(&mut self, endpoint: &Endpoint) {
        self.require(
            endpoint.url.is_some() || endpoint.is_simulated(),
            "",
            "an endpoint needs a `url`, or `sim = true`",
        );
        for (key, url) in [
            ("url", &endpoint.url),
            ("metrics_url", &endpoint.metrics_url),
            ("proxy", &endpoint.proxy),
        ] {
            if let Some(Err(why)) = url.as_deref().map(crate::http_url::parse_url) {
                self.require(false, key, &why.to_string());
            }
        }
        let plain_proxy = endpoint
            .proxy
            .as_ref()
            .is_none_or(|proxy| !proxy.starts_with("https:"));
        self.require(plain_proxy, "proxy", "a proxy must be reached over http://");
        for (key, routes) in [
            ("probes", &endpoint.probes),
            ("snapshots", &endpoint.snapshots),
        ] {
            self.require(
                routes.iter().all(|route| route.starts_with('/')),
                key,
                "a route starts with `/`",
            );
        }
        for (key, command) in [("start", &endpoint.start), ("stop", &endpoint.stop)] {
            self.require(
                command.as_ref().is_none_or(|words| !words.is_empty()),
                key,
                "a command needs a program",
            );
        }
        for (name, series) in &endpoint.series {
            let message = "a series is a name, then any labels, as in 'vllm:request_success_total{finished_reason=\"abort\"}'";
            self.require(
                crate::prometheus::Series::parse(series).is_some(),
                &format!("series.{name}"),
                message,
            );
        }
        self.require(
            endpoint.poll.is_none_or(|poll| poll.ms() >= 10.0),
            "poll",
            "`poll` must be at least \"10ms\"",
        );
        if let Err(why) = endpoint.sim_settings().check() {
            self.require(false, "sim", &why);
        }
    }

    pub fn workload(&mut self, workload: &Workload) {
        let sources = [
            ("prompt", workload.prompt.is_some()),
            ("prompts", workload.prompts.is_some()),
            ("mix", workload.mix.is_some()),
            ("trace", workload.trace.is_some()),
        ];
        self.one_of("", &sources, true);
        match &workload.prompts {
            Some(ValueOrTable::Plain(list)) => {
                self.require(!list.is_empty(), "prompts", "the list is empty")
            }
            Some(ValueOrTable::Table(from)) => self.one_of(
                "prompts",
                &[
                    ("builtin", from.builtin.is_some()),
                    ("file", from.file.is_some()),
                ],
                true,
            ),
            None => {}
        }
        if workload.mix.is_some() {
            self.mix();
        }
        if let Some(filler) = &workload.filler {
            let sources = [
                ("builtin", filler.builtin.is_some()),
                ("paragraph", filler.paragraph.is_some()),
                ("file", !filler.file.is_empty()),
            ];
            self.one_of("filler", &sources, false);
            self.require(
                filler.depth.iter().all(|depth| (0.0..=1.0).contains(depth)),
                "filler.depth",
                "a depth is from 0 to 1",
            );
            self.require(
                filler.depth.is_empty() || filler.insert.is_some(),
                "filler.depth",
                "`depth` needs an `insert`",
            );
        }
        self.length("max_tokens", workload.max_tokens.as_ref());
        self.length("input_tokens", workload.input_tokens.as_ref());
        self.range("batch", workload.batch, 1, 65_536);
        if let Some(prefix) = &workload.prefix {
            self.range("prefix.groups", [prefix.groups], 1, 100_000);
            self.require(
                prefix.share.0 > 0.0 && prefix.share.0 < 1.0,
                "prefix.share",
                "`share` must be between 0% and 100%",
            );
        }
        if let Some(images) = &workload.images {
            self.one_of(
                "images",
                &[
                    ("file", !images.file.is_empty()),
                    ("size", images.size.is_some()),
                ],
                true,
            );
            self.range("images.size", images.size.into_iter().flatten(), 1, 8192);
            self.range("images.count", images.count, 1, 256);
        }
        if let Some(trace) = &workload.trace {
            self.require(
                trace.speed.is_none_or(|speed| speed >= 1e-3),
                "trace.speed",
                "`speed` must be at least 0.001",
            );
            self.range("trace.block", trace.block, 1, MAX_CONTEXT);
        }
        // These would make the request something other than what is recorded and measured.
        for key in ["stream", "messages", "prompt", "model", "max_tokens"]
            .into_iter()
            .filter(|key| workload.body.contains_key(*key))
        {
            self.require(
                false,
                &format!("body.{key}"),
                &format!("`{key}` cannot go in `body`; the workload has a key for it"),
            );
        }
        self.require(
            workload.body.get("n").is_none_or(|n| n == 1),
            "body.n",
            "a request is measured as one stream; use `concurrency`",
        );
    }

    fn mix(&mut self) {
        let parts = self.plan.weighted_workloads(self.table[1]);
        let names: Vec<String> = parts.iter().map(|(name, _)| name.to_string()).collect();
        self.names("mix", "workload", &names);
        self.require(
            !parts.is_empty() && parts.iter().all(|(_, weight)| *weight > 0.0),
            "mix",
            "a mix needs parts with weights above 0",
        );
        let to_text = names
            .iter()
            .filter_map(|name| self.plan.workload.get(name))
            .all(|part| part.mix.is_none() && part.trace.is_none());
        self.require(to_text, "mix", "a mix cannot hold another mix or a trace");
        let defaults = &self.plan.tree["defaults"]["workload"];
        let table = self.plan.tree["workload"][self.table[1]].as_object();
        for (key, _) in table
            .into_iter()
            .flatten()
            .filter(|(key, value)| *key != "mix" && defaults[key] != **value)
        {
            self.require(
                false,
                key,
                &format!("`{key}` has no effect on a mix; set it on the workloads in the mix"),
            );
        }
    }

    fn length(&mut self, key: &str, length: Option<&Length>) {
        self.range(key, length.map(Length::max), 1, MAX_CONTEXT);
        if let Some(ValueOrTable::Table(range)) = length {
            self.require(
                (1..=range.max).contains(&range.min),
                key,
                "`min` must be from 1 to `max`",
            );
            let shaped = range
                .mean
                .zip(range.sd)
                .is_some_and(|(mean, sd)| mean > 0.0 && sd >= 0.0);
            let uniform = range.mean.is_none() && range.sd.is_none() && !range.lognormal;
            self.require(
                shaped || uniform,
                key,
                "give both `mean` and `sd`, above 0, or neither",
            );
        }
    }

    pub fn bench(&mut self, bench: &Bench) {
        self.names(
            "workload",
            "workload",
            bench.workload.iter().flat_map(|names| names.iter()),
        );
        self.names(
            "endpoint",
            "endpoint",
            bench.endpoint.iter().flat_map(|names| names.iter()),
        );
        self.names("order", "endpoint", bench.order.iter().flatten());
        self.require(
            bench.workload.is_some() || self.plan.workload.len() < 2,
            "",
            "say which `workload` this bench sends",
        );
        self.range(
            "concurrency",
            bench.concurrency.iter().flat_map(|all| all.iter().copied()),
            1,
            MAX_STREAMS,
        );
        self.range(
            "context",
            bench.context.iter().flat_map(|all| all.iter().copied()),
            0,
            MAX_CONTEXT,
        );
        self.range("requests", bench.requests, 1, MAX_REQUESTS);
        self.range(
            "requests_per_stream",
            bench.requests_per_stream,
            1,
            1_000_000,
        );
        self.range("warmup", bench.warmup, 0, 1000);
        let lengths = [
            ("requests", bench.requests.is_some()),
            ("requests_per_stream", bench.requests_per_stream.is_some()),
            ("duration", bench.duration.is_some()),
        ];
        self.one_of("duration", &lengths, false);
        self.require(
            bench.duration.is_none_or(|time| time.ms() > 0.0),
            "duration",
            "`duration` must be more than 0",
        );
        let super::Reps {
            min: least,
            max: most,
        } = bench.reps();
        self.range("reps", [least, most], 1, MAX_REPS);
        if let Some(ValueOrTable::Table(until)) = &bench.reps {
            self.require(
                (2..=most).contains(&least),
                "reps",
                "`min` must be from 2 to `max`",
            );
            self.metric("reps.metric", &until.metric);
        }
        if let Some(window) = bench.window {
            self.require(
                0 < window.from && window.from < window.to,
                "window",
                "`from` must be at least 1, and less than `to`",
            );
        }
        if let Some(background) = &bench.background {
            self.names("background.workload", "workload", [&background.workload]);
            self.range(
                "background.concurrency",
                background.concurrency,
                1,
                MAX_STREAMS,
            );
            self.range("background.context", [background.context], 0, MAX_CONTEXT);
        }
        for (index, column) in bench.columns.iter().flatten().enumerate() {
            self.metric(&format!("columns.{index}"), column);
        }
        self.arrivals(bench);
        self.objective(bench);
    }

    fn arrivals(&mut self, bench: &Bench) {
        let mut rates = bench.rate.iter().flat_map(|all| all.iter());
        self.require(
            rates.all(|rate| (1e-3..=1e6).contains(rate)),
            "rate",
            "a rate must be from 0.001 to 1,000,000",
        );
        let open = bench.rate.is_some()
            || bench
                .search
                .is_some_and(|search| search.axis == LoadAxis::Rate);
        for (key, given) in [
            ("arrival", bench.arrival.is_some()),
            ("ramp", bench.ramp.is_some()),
        ] {
            let inherited = !self.plan.tree["defaults"]["bench"][key].is_null();
            self.require(
                open || !given || inherited,
                key,
                &format!("`{key}` needs a `rate`"),
            );
        }
        self.require(
            !open || bench.requests_per_stream.is_none(),
            "requests_per_stream",
            "with a `rate`, give `requests` or `duration`",
        );
        let gamma = bench.arrival == Some(Arrival::Gamma);
        let shaped = bench.burstiness.is_some() || bench.vary.contains_key("burstiness");
        self.require(
            gamma == shaped || bench.vary.contains_key("arrival"),
            "arrival",
            "`arrival = \"gamma\"` and `burstiness` go together",
        );
        self.require(
            bench
                .burstiness
                .is_none_or(|shape| (0.01..=1e6).contains(&shape)),
            "burstiness",
            "`burstiness` must be at least 0.01",
        );
        self.require(
            bench
                .ramp
                .is_none_or(|ramp| ramp.from >= 0.0 && ramp.over.ms() > 0.0),
            "ramp",
            "a ramp needs `from` of 0 or more, `over` some time",
        );
    }

    fn objective(&mut self, bench: &Bench) {
        if let Some(slo) = bench.slo {
            self.require(
                [slo.ttft, slo.tpot, slo.e2e, slo.stall]
                    .iter()
                    .any(Option::is_some),
                "slo",
                "give `ttft`, `tpot`, `e2e` or `stall`",
            );
            self.require(
                slo.share.is_none_or(|share| share.0 <= 1.0),
                "slo.share",
                "`share` cannot be over 100%",
            );
        }
        let Some(search) = bench.search else { return };
        self.require(
            bench.slo.is_some(),
            "search",
            "a search needs an `slo` to meet",
        );
        let (listed, least, most) = match search.axis {
            LoadAxis::Concurrency => (
                bench.concurrency.is_some() || bench.rate.is_some(),
                1.0,
                f64::from(MAX_STREAMS),
            ),
            LoadAxis::Rate => (bench.rate.is_some(), 1e-3, 1e6),
        };
        self.require(
            !listed,
            "search",
            &format!(
                "the search chooses the {}, so the bench cannot list the load",
                search.axis.name()
            ),
        );
        let from = search.from.unwrap_or(1.0);
        self.require(
            least <= from && from < search.to && search.to <= most,
            "search",
            &format!("a search needs {least} <= from < to <= {most}"),
        );
        self.require(
            search.within.is_none_or(|within| within.0 >= 1e-3),
            "search.within",
            "`within` must be at least 0.1%",
        );
    }

    fn gate(&mut self, gate: &Gate) {
        if gate.metric.is_empty() {
            return self.require(false, "", "a gate needs a `metric`");
        }
        self.require(
            gate.min.is_some() || gate.max.is_some() || gate.max_regression.is_some(),
            "",
            "a gate needs `min`, `max` or `max_regression`",
        );
        self.names("against", "endpoint", &gate.against);
        let part = gate.part.as_ref().map(|part| {
            part.split_once('=')
                .is_some_and(|(by, _)| ["workload", "turn", "depth"].contains(&by))
        });
        self.require(
            part != Some(false),
            "part",
            "a part is \"workload=NAME\", \"turn=N\" or \"depth=D\"",
        );
        if !self.metric("metric", &gate.metric) {
            return;
        }
        let mut bound = |key, bound: &Option<super::Bound>| {
            bound
                .as_ref()?
                .in_unit(metric::unit_of(&gate.metric))
                .map_err(|why| self.require(false, key, &why.to_string()))
                .ok()
        };
        if let (Some(min), Some(max)) = (bound("min", &gate.min), bound("max", &gate.max)) {
            self.require(
                min <= max,
                "min",
                "`min` is above `max`, so the gate can never pass",
            );
        }
        let comparable = metric::direction_of(&gate.metric) != Better::Neither
            && gate.metric != metric::CAPACITY;
        let message = format!(
            "`{}` cannot be judged as a regression; use `min` or `max`",
            gate.metric
        );
        self.require(
            comparable || gate.max_regression.is_none(),
            "max_regression",
            &message,
        );
    }
}
