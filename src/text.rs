//! Text that comes from people's files, and text that goes to their terminals.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Opens a text file as UTF-8, whichever Unicode form its byte-order mark names.
pub fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    Ok(BufReader::with_capacity(
        1 << 16,
        decoded(File::open(path)?),
    ))
}

pub fn read(path: &Path, most_mib: u64) -> io::Result<String> {
    decode(File::open(path)?, most_mib)
}

/// A whole text of at most `most_mib`, with Unix line ends.
pub fn decode(source: impl Read, most_mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(source)
        .take((most_mib << 20) + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_mib << 20 {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {most_mib} MiB"
        )));
    }
    Ok(utf8(&bytes, 1)?.replace("\r\n", "\n"))
}

/// `bytes`, which begin on line `first_line` of a file, as text.
pub fn utf8(bytes: &[u8], first_line: u64) -> io::Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        let line =
            first_line + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() as u64;
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

/// Whether a character could move the cursor, change colours or reorder what is shown.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Someone else's text as one line that a terminal only shows.
pub fn printable(text: &str) -> String {
    text.replace(is_control, " ")
}

pub fn truncated(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Advice for a name that is not among `known`: the likely one, or else all of them.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    let likeness =
        |other: &String| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(best) if likeness(best) > 0.8 => format!("did you mean `{best}`?"),
        Some(_) => format!("choose from {}", truncated(&known.join(", "), 400)),
        None => "there are none to choose from".into(),
    }
}

/// `1234567` as `1,234,567`.
pub fn with_commas(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// `1 run`, `2 runs`.
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!(
        "{} {noun}{}",
        with_commas(number),
        if number == 1 { "" } else { "s" }
    )
}

/// A length of time to the second, as `2m 5s`.
pub fn elapsed(seconds: f64) -> String {
    humantime::format_duration(std::time::Duration::from_secs(seconds.round() as u64)).to_string()
}
