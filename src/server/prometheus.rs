//! The Prometheus text format. A line that cannot be read is an error: skipping it would change a sum.

use std::collections::{BTreeMap, HashSet};

/// A metric name, and labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl Series {
    pub fn parse(text: &str) -> Option<Self> {
        Self::take(text.trim())
            .filter(|(_, rest)| rest.is_empty())
            .map(|(series, _)| series)
    }

    /// The series at the start of a line, and the rest of the line.
    fn take(line: &str) -> Option<(Self, &str)> {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t']).unwrap_or(line.len()));
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_:.".contains(c))
        {
            return None;
        }
        let mut series = Self {
            name: name.into(),
            labels: BTreeMap::new(),
        };
        let Some(mut rest) = rest.trim_start().strip_prefix('{') else {
            return Some((series, rest));
        };
        loop {
            rest = rest.trim_start_matches([',', ' ', '\t']);
            if let Some(rest) = rest.strip_prefix('}') {
                return Some((series, rest));
            }
            let (label, after) = rest.split_once('=')?;
            let (mut characters, mut value) =
                (after.trim_start().strip_prefix('"')?.chars(), String::new());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => value.push(
                        characters
                            .next()
                            .map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                    ),
                    other => value.push(other),
                }
            }
            series.labels.insert(label.trim().into(), value);
            rest = characters.as_str();
        }
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }
}

#[derive(Debug, Default)]
pub struct MetricsPage {
    samples: Vec<(Series, f64)>,
    gauges: HashSet<String>,
    counters: HashSet<String>,
}

impl MetricsPage {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut page = Self::default();
        for (number, line) in (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty())
        {
            if let Some(comment) = line.strip_prefix('#') {
                match comment.split_whitespace().collect::<Vec<_>>()[..] {
                    ["TYPE", name, "gauge"] => drop(page.gauges.insert(name.into())),
                    ["TYPE", name, "counter"] => drop(page.counters.insert(name.into())),
                    _ => {}
                }
                continue;
            }
            let sample = Series::take(line).and_then(|(series, rest)| {
                Some((series, rest.split_whitespace().next()?.parse::<f64>().ok()?))
            });
            let (series, value) = sample.ok_or_else(|| {
                format!("line {number} of the metrics page is not Prometheus text")
            })?;
            // `NaN` is how a server says that it does not know.
            page.samples
                .extend(value.is_finite().then_some((series, value)));
        }
        Ok(page)
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a (Series, f64)> {
        self.samples
            .iter()
            .filter(move |(series, _)| series.name == name)
    }

    /// The values of every series with `wanted`'s name and labels, with each engine counted once.
    pub fn values(&self, wanted: &Series) -> Vec<f64> {
        /// SGLang can publish one scheduler's figures from each of its ranks.
        const COPIES: [&str; 6] = [
            "tp_rank",
            "pp_rank",
            "moe_ep_rank",
            "attn_cp_rank",
            "attn_tp_rank",
            "pid",
        ];
        let matching = || {
            self.named(&wanted.name).filter(|(series, _)| {
                wanted
                    .labels
                    .iter()
                    .all(|(k, v)| series.label(k) == Some(v))
            })
        };
        // With priority scheduling, the empty priority is the total and the others are its parts.
        let has_total = matching().any(|(series, _)| series.label("priority") == Some(""));
        let mut engines = BTreeMap::new();
        for (series, value) in
            matching().filter(|(series, _)| !has_total || series.label("priority") == Some(""))
        {
            let is_copy =
                |label: &str| series.name.starts_with("sglang") && COPIES.contains(&label);
            let engine: Vec<_> = series
                .labels
                .iter()
                .filter(|(label, _)| !is_copy(label))
                .collect();
            engines
                .entry(engine)
                .and_modify(|seen: &mut f64| *seen = seen.max(*value))
                .or_insert(*value);
        }
        engines.into_values().collect()
    }

    pub fn sum(&self, wanted: &Series) -> Option<f64> {
        self.values(wanted).into_iter().reduce(|a, b| a + b)
    }

    pub fn is_counter(&self, name: &str) -> bool {
        let named_so = ["_total", "_count", "_sum", "_bucket"]
            .iter()
            .any(|ending| name.ends_with(ending));
        self.counters.contains(name) || (named_so && !self.gauges.contains(name))
    }
}

impl From<&str> for Series {
    fn from(name: &str) -> Self {
        Self {
            name: name.into(),
            labels: BTreeMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(page: &str, series: &str) -> Option<f64> {
        MetricsPage::parse(page)
            .unwrap()
            .sum(&Series::parse(series).unwrap())
    }

    #[test]
    fn awkward_labels_do_not_hide_a_series() {
        let page = "a{m=\"x y, z} \\\"q\\\" \\\\\",e=\"0\",} 2.0 1700000000\r\na { e = \"1\" } 3e0 # {trace=\"t\"} 1\na_created 9\n";
        assert_eq!(sum(page, "a"), Some(5.0));
        assert_eq!(sum(page, r#"a{m="x y, z} \"q\" \\"}"#), Some(2.0));
    }

    #[test]
    fn copies_and_parts_are_counted_once() {
        let page = "sglang:q{dp_rank=\"0\",tp_rank=\"0\",priority=\"\"} 4\nsglang:q{dp_rank=\"0\",tp_rank=\"1\",priority=\"\"} 4\n\
                    sglang:q{dp_rank=\"0\",tp_rank=\"0\",priority=\"5\"} 3\nsglang:q{dp_rank=\"1\",tp_rank=\"2\",priority=\"\"} 1\n";
        assert_eq!(sum(page, "sglang:q"), Some(5.0));
    }

    #[test]
    fn not_a_number_is_unknown_and_a_broken_line_is_an_error() {
        assert_eq!(sum("a NaN\n", "a"), None);
        assert!(
            MetricsPage::parse("a 1\n<html>\n")
                .unwrap_err()
                .contains("line 2")
        );
    }
}
