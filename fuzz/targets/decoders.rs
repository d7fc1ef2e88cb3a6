//! No stream makes a decoder panic, and the shortcut for chat events agrees with a full parse.
#![no_main]

use inferplan::api::{Api, GenerationRequest, error_message};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let new = |api: Api| api.protocol().decoder(&GenerationRequest::default());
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
    let _ = inferplan::server::MetricsPage::parse(text);
});
