//! No file makes the results reader, its analysis or a report panic.
#![no_main]

use inferplan::report::{Format, render};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static FILE: std::sync::LazyLock<std::path::PathBuf> = std::sync::LazyLock::new(|| {
        std::env::temp_dir().join(format!("inferplan-fuzz-{}.jsonl", std::process::id()))
    });
    std::fs::write(&*FILE, bytes).unwrap();
    let Ok(results) = inferplan::reopen::open(&FILE) else {
        return;
    };
    let files = [results.clone(), results];
    for format in [
        Format::Text,
        Format::Markdown,
        Format::Csv,
        Format::Json,
        Format::Junit,
    ] {
        let _ = render(format, &files[..1]);
    }
    // Of two files it also makes a comparison.
    let _ = render(Format::Html, &files);
});
