//! What is wrong with a plan, shown at its place in the source.

use std::ops::Range;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use regex::{Captures, Regex};

use super::layers::{Layer, Layers};
use crate::secret::{hide_in_urls, is_secret_name};
use crate::text::{counted, is_control, printable};

/// Every problem with a plan, ready to print.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);

#[derive(Clone)]
pub struct Place {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub path: Vec<String>,
    message: String,
    help: Option<String>,
    about_key: bool,
}

impl Problem {
    pub fn at<S: AsRef<str>>(path: &[S], message: impl Into<String>) -> Self {
        let path = path.iter().map(|key| key.as_ref().to_owned()).collect();
        Self {
            path,
            message: message.into(),
            help: None,
            about_key: false,
        }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    pub fn moved_to(self, path: &[&str]) -> Self {
        Self {
            path: Self::at(path, "").path,
            ..self
        }
    }

    /// Points at the key, not at its value.
    pub fn about_key(self) -> Self {
        Self {
            about_key: true,
            ..self
        }
    }
}

impl Layers {
    pub fn refuse(&self, problems: &[Problem]) -> PlanError {
        const MAX_SHOWN: usize = 50;
        let mut found: Vec<_> = problems
            .iter()
            .map(|problem| (self.locate(problem), problem))
            .collect();
        found.sort_by_key(|((layer, span), _)| (*layer, span.as_ref().map(|span| span.start)));
        found.dedup_by(|a, b| a.0 == b.0 && a.1.message == b.1.message);
        let show = |((layer, span), problem): &((usize, Option<Range<usize>>), &Problem)| {
            let layer = &self.stack[*layer];
            match layer.text.is_some() || problem.path.is_empty() {
                true => layer.show(&problem.message, span.clone(), problem.help.as_deref()),
                false => layer.show(
                    &format!("{}: {}", problem.path.join("."), problem.message),
                    None,
                    problem.help.as_deref(),
                ),
            }
        };
        let mut shown: Vec<String> = found.iter().take(MAX_SHOWN).map(show).collect();
        if found.len() > 1 {
            shown.push(format!("the plan has {}", counted(found.len(), "problem")));
        }
        PlanError(shown.join("\n\nerror: "))
    }

    /// The layer that gave a problem's key its value, or else the nearest table around it.
    fn locate(&self, problem: &Problem) -> (usize, Option<Range<usize>>) {
        let path = &problem.path;
        let in_defaults = [
            &["defaults".to_owned()],
            &path[..path.len().min(1)],
            &path[path.len().min(2)..],
        ]
        .concat();
        for len in (1..=path.len()).rev() {
            for key in [&path[..len], &in_defaults[..len]]
                .into_iter()
                .take(if len > 2 { 2 } else { 1 })
            {
                let mut layers = self
                    .stack
                    .iter()
                    .enumerate()
                    .filter(|(_, layer)| layer.spans.contains_key(key));
                // A table belongs to the file that opened it, and a value to the last layer that set it.
                if let Some((index, layer)) = if len == 2 && path[0] != "include" {
                    layers.next()
                } else {
                    layers.next_back()
                } {
                    let place = &layer.spans[key];
                    return (
                        index,
                        Some(if problem.about_key {
                            place.key.clone()
                        } else {
                            place.value.clone()
                        }),
                    );
                }
            }
        }
        (
            self.stack
                .iter()
                .rposition(|layer| layer.is_file)
                .unwrap_or_default(),
            None,
        )
    }
}

impl Layer {
    pub fn refuse(&self, problem: &Problem) -> PlanError {
        let place = self
            .spans
            .get(&problem.path)
            .or_else(|| self.spans.get(&problem.path[..1]));
        PlanError(self.show(
            &problem.message,
            place.map(|place| place.value.clone()),
            None,
        ))
    }

    pub fn show(&self, message: &str, span: Option<Range<usize>>, help: Option<&str>) -> String {
        let name = printable(&self.name);
        let mut group = Group::with_title(Level::ERROR.primary_title(printable(message)));
        group = match (&self.text, span) {
            (Some(text), Some(span)) => {
                let mark = AnnotationKind::Primary
                    .span(span.start.min(text.len())..span.end.min(text.len()));
                group.element(Snippet::source(masked(text)).path(name).annotation(mark))
            }
            _ => group.element(Level::NOTE.message(format!("in {name}"))),
        };
        let group = group.elements(help.map(|help| Level::HELP.message(printable(help))));
        let shown = Renderer::to_text().term_width(100).render(&[group]);
        // The command line's one error printer supplies the first "error: ".
        shown.strip_prefix("error: ").unwrap_or(&shown).to_owned()
    }
}

/// Source text without secrets or control characters, with every byte still in its place.
fn masked(text: &str) -> String {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"([A-Za-z0-9_.-]+)(["']?[ \t]*[=:][ \t]*|["'],[ \t]*)("[^"\n]*"?|'[^'\n]*'?|\[[^\n]*|[^\s{][^\n,}]*|)"#,
        )
        .expect("the pattern is valid")
    });
    let stars = |secret: &str| "*".repeat(secret.len());
    // A misspelled `key` is as secret as the real one.
    let is_secret = |names: &str| {
        names
            .split('.')
            .any(|name| is_secret_name(name) || strsim::osa_distance(name, "key") <= 1)
    };
    let mut in_secret_table = false;
    let lines = text.split_inclusive('\n').map(|line| {
        if line.starts_with('[') {
            in_secret_table = line
                .trim()
                .trim_end_matches(']')
                .rsplit('.')
                .next()
                .is_some_and(is_secret);
        }
        let mut in_secret = in_secret_table;
        let hide = |found: &Captures| {
            let name = &found[1];
let value = &found[3];
            in_secret |= is_secret(name);
            let is_harmless = name.ends_with("env")
                || name.ends_with("file")
                || (value.len() < 8 && value.parse::<u32>().is_ok());
            if in_secret && !is_harmless {
                format!("{name}{}{}", &found[2], stars(value))
            } else {
                found[0].to_owned()
            }
        };
        SETTING
            .replace_all(&hide_in_urls(line, stars), hide)
            .into_owned()
    });
    let visible = |c: char| {
        if is_control(c) && !"\n\t".contains(c) {
            "?".repeat(c.len_utf8())
        } else {
            c.to_string()
        }
    };
    lines.collect::<String>().chars().map(visible).collect()
}
