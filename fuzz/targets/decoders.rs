//! No stream makes a decoder panic, and the fast path for chat events agrees with a full parse.
#![no_main]

use inferplan::api::{GenerationRequest, error_message, protocol};
use inferplan::plan::Api;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let new = |api: Api| protocol(api).decoder(&GenerationRequest::default());
    for api in [
        Api::Chat,
        Api::Sglang,
        Api::Responses,
        Api::Messages,
        Api::Embeddings,
    ] {
        let mut stream = new(api);
        for data in text
            .lines()
            .map(|line| line.strip_prefix("data: ").unwrap_or(line))
        {
            let event = stream.event(data);
            assert!(api != Api::Chat || event == new(api).event(data));
        }
        let _ = new(api).whole(text);
    }
    error_message(text);
    let _ = inferplan::prometheus::MetricsPage::parse(text);
});
