//! Tells secrets by the names of the headers, fields and variables that hold them.

const SECRET_ENDINGS: [&str; 10] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
];

/// Values that launch scripts use to mean that a server needs no key.
pub fn means_no_key(key: &str) -> bool {
    ["", "none", "off", "dummy", "0"]
        .iter()
        .any(|word| key.trim().eq_ignore_ascii_case(word))
}

/// Whether a header, field or variable of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The narrower test for places such as a request's body, where `stop_token` and `cache_key` are no
/// secrets.
pub fn is_credential_name(name: &str) -> bool {
    const ENDINGS: [&str; 7] = [
        "apikey",
        "secret",
        "password",
        "authorization",
        "accesstoken",
        "authtoken",
        "hftoken",
    ];
    let name = name.to_lowercase().replace(['-', '_'], "");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The test for a flag, a variable or a query parameter, whose last word says what it holds.
pub fn is_setting_a_credential(name: &str) -> bool {
    const HARMLESS_KINDS: [&str; 8] = [
        "bos", "eos", "pad", "stop", "unk", "cache", "answer", "routing",
    ];
    let name = name.to_lowercase();
    let mut words = name.rsplit(['-', '_', '.']);
    let last = words.next().unwrap_or_default();
    let is_harmless = words
        .next()
        .is_some_and(|kind| HARMLESS_KINDS.contains(&kind));
    let is_secret_word =
        SECRET_ENDINGS.contains(&last) || ["bearer", "sig", "signature"].contains(&last);
    is_credential_name(&name) || (is_secret_word && !is_harmless)
}

/// Whether a value has a stretch that is no word, as generated keys and most passwords do. It
/// settles names such as `--key`, which may as well hold a file's or a model's name.
pub fn looks_generated(value: &str) -> bool {
    const MIN_CHARS: usize = 7;
    const LONGEST_WORD: usize = 15;
    value
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|run| {
            let is_word = run.chars().skip(1).all(|c| c.is_ascii_lowercase());
            run.len() >= MIN_CHARS && (!is_word || run.len() > LONGEST_WORD)
        })
}
