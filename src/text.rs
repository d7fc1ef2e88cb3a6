//! Helpers for the text of messages and reports.

use std::ffi::OsStr;
use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;

/// Whether a character could move the cursor, change colours or reorder what is shown, or is one
/// that XML cannot hold.
pub fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Someone else's text as one line that a terminal only shows.
pub fn printable(text: &str) -> String {
    text.replace(is_control, " ")
}

pub fn truncated(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A word that a shell takes as it is.
pub fn shell_quoted(word: impl AsRef<OsStr>) -> String {
    match shlex::try_quote(&word.as_ref().to_string_lossy()) {
        Ok(quoted) => quoted.into_owned(),
        Err(_) => "''".into(),
    }
}

/// Advice for a name that is not among `known`: the likely one, or else all of them.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    let similarity =
        |other: &String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
    {
        Some(best) if similarity(best) > 0.8 => format!("did you mean `{best}`?"),
        Some(_) => format!("choose from {}", truncated(&known.join(", "), 400)),
        None => "there are none to choose from".into(),
    }
}

/// `1234567` as `1,234,567`.
pub fn with_commas(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 run`, `2 runs`.
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", with_commas(number))
}

/// A length of time to the second, as `2m 5s`.
pub fn elapsed(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds.round() as u64)).to_string()
}

/// Replaces parts of `text`. Parts that overlap or touch are replaced as one.
pub fn replace_ranges(
    text: &str,
    mut ranges: Vec<Range<usize>>,
    replacement: impl Fn(&str) -> String,
) -> String {
    ranges.sort_by_key(|range| range.start);
    let joined = ranges.into_iter().coalesce(|a, b| {
        if b.start <= a.end {
            Ok(a.start..a.end.max(b.end))
        } else {
            Err((a, b))
        }
    });
    let mut replaced = String::new();
    let mut copied = 0;
    for range in joined {
        replaced += &text[copied..range.start];
        copied = range.end;
        replaced += &replacement(&text[range]);
    }
    replaced + &text[copied..]
}
