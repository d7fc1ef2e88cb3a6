//! No file makes the results reader or a report panic.
#![no_main]

use inferplan::report::{Format, render};
use inferplan::results::Results;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static FILE: std::sync::LazyLock<std::path::PathBuf> = std::sync::LazyLock::new(|| {
        std::env::temp_dir().join(format!("inferplan-fuzz-{}.jsonl", std::process::id()))
    });
    let Ok(results) = Results::parse(&FILE, bytes) else {
        return;
    };
    // The HTML report goes back to the file for timelines.
    std::fs::write(&*FILE, bytes).unwrap();
    let files = [results.clone(), results];
    for format in [
        Format::Text,
        Format::Markdown,
        Format::Csv,
        Format::Json,
        Format::Junit,
        Format::Html,
    ] {
        let _ = render(
            format,
            &files[..if matches!(format, Format::Html) { 2 } else { 1 }],
        );
    }
});
