//! Draws a message beside the source that it is about, with any secret in that source masked.

use std::ops::Range;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use regex::{Captures, Regex};

use crate::secret::{CredentialSearch, is_secret_name, is_setting_a_credential, looks_generated};
use crate::text::{is_control, printable, replace_ranges};

pub struct Diagnostic<'a> {
    pub message: &'a str,
    pub help: Option<&'a str>,
    pub source_name: &'a str,
    pub source: Option<&'a str>,
    pub span: Option<Range<usize>>,
}

impl Diagnostic<'_> {
    pub fn render(self) -> String {
        let name = printable(self.source_name);
        let mut group = Group::with_title(Level::ERROR.primary_title(printable(self.message)));
        if let Some(source) = self.source
            && let Some(span) = self.span
        {
            let span = span.start.min(source.len())..span.end.min(source.len());
            let snippet = Snippet::source(masked(source)).path(name);
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(span)));
        } else {
            group = group.element(Level::NOTE.message(format!("in {name}")));
        }
        if let Some(help) = self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        let rendered = Renderer::plain().term_width(100).render(&[group]);
        // The command line's one error printer supplies the first "error: ".
        rendered
            .strip_prefix("error: ")
            .unwrap_or(&rendered)
            .to_owned()
    }
}

/// Source text without secrets or control characters, with every byte still in its place.
fn masked(source: &str) -> String {
    let mut masked = String::new();
    let mut in_secret_table = false;
    for line in source.split_inclusive('\n') {
        if line.starts_with('[') {
            let table = line.trim().trim_end_matches(']').rsplit('.').next();
            in_secret_table = table.is_some_and(names_secret);
        }
        for c in mask_line(line, in_secret_table).chars() {
            if is_control(c) && c != '\n' && c != '\t' {
                masked.push_str(&"?".repeat(c.len_utf8()));
            } else {
                masked.push(c);
            }
        }
    }
    masked
}

/// Masks every value from the first secret name to the end of the line. The line may not be valid
/// TOML.
fn mask_line(line: &str, mut in_secret: bool) -> String {
    /// A name; then `=`, `:` or the comma after a command's flag; then a value.
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"([A-Za-z0-9_.-]+)";
        let separator = r#"(["']?[ \t]*[=:][ \t]*|["'],[ \t]*)"#;
        let value = r#"("[^"\n]*"?|'[^'\n]*'?|\[[^\n]*|[^\s{][^\n,}]*|)"#;
        Regex::new(&[name, separator, value].concat()).expect("the pattern is valid")
    });
    let stars = |secret: &str| "*".repeat(secret.len());
    let mask = |found: &Captures| {
        let (whole, [name, separator, value]) = found.extract();
        in_secret |= names_secret(name);
        let is_reference = name.ends_with("env") || name.ends_with("file");
        let is_small_number = value.len() < 8 && value.parse::<u32>().is_ok();
        if in_secret && !is_reference && !is_small_number {
            format!("{name}{separator}{}", stars(value))
        } else {
            whole.to_owned()
        }
    };
    let line = replace_ranges(line, credentials_in(line), stars);
    SETTING.replace_all(&line, mask).into_owned()
}

fn credentials_in(line: &str) -> Vec<Range<usize>> {
    /// A quoted text, which may lack its closing quote, or else a bare word.
    static TEXT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#""((?:[^"\\\n]|\\.)*)"?|'([^'\n]*)'?|(?:[\w.*]+=)?([^\s"',\[\]=][^\s",]*)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mut found = CredentialSearch::Settings.find(line);
    let mut previous = "";
    let mut follows_secret_name = false;
    for text in TEXT.captures_iter(line) {
        let Some(text) = text.iter().skip(1).flatten().next() else {
            continue;
        };
        let word = text.as_str();
        let mut inside = CredentialSearch::Settings.find_after(previous, word);
        // A URL that is being refused may have lost its scheme.
        if word.contains("://") || line.contains("url") || line.contains("proxy") {
            inside.extend(CredentialSearch::Url.find(word));
        }
        // As in the `default` of a variable that holds a key.
        if is_setting_a_credential(word) {
            follows_secret_name = true;
        } else if follows_secret_name && looks_generated(word) {
            inside.push(0..word.len());
        }
        for range in inside {
            found.push(text.start() + range.start..text.start() + range.end);
        }
        previous = word;
    }
    found
}

/// A misspelled `key` is as secret as the real one.
fn names_secret(dotted: &str) -> bool {
    dotted
        .split('.')
        .any(|name| is_secret_name(name) || strsim::osa_distance(name, "key") <= 1)
}
