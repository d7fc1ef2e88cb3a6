//! The framer gives the same events however its input is cut.
#![no_main]

use inferplan::wire::sse::{Frame, Framer};

fn frames(bytes: &[u8], size: usize) -> Vec<(Vec<u8>, bool)> {
    let mut framer = Framer::default();
    let mut found = Vec::new();
    let mut keep = |frame: Frame| {
        found.push((frame.data.to_vec(), frame.is_error));
        Ok(())
    };
    for part in bytes.chunks(size) {
        framer.push(part, &mut keep).unwrap();
    }
    framer.finish(&mut keep).unwrap();
    found
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let size = 1 + usize::from(bytes.last().copied().unwrap_or_default());
    assert_eq!(frames(bytes, size), frames(bytes, bytes.len().max(1)));
});
