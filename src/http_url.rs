//! Parses the URLs in a plan, and hides the credentials in them.

use std::sync::LazyLock;

use regex::{Captures, Regex};
pub use url::Url;

use crate::secret::HIDDEN;

/// The one query parameter that is known not to be a credential.
pub const PUBLIC_PARAMETER: &str = "api-version";

#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("this is not a URL: {0}")]
    Malformed(url::ParseError),
    #[error("a URL starts with http:// or https://")]
    NotHttp,
}

pub fn parse_url(text: &str) -> Result<Url, UrlError> {
    match Url::parse(text.trim()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        Err(error) if text.contains("://") => Err(UrlError::Malformed(error)),
        _ => Err(UrlError::NotHttp),
    }
}

/// Replaces the user information and the query values of every URL in `text`.
pub fn hide_in_urls(text: &str, replacement: impl Fn(&str) -> String) -> String {
    // Each pattern captures what comes before the secret, the secret, and what comes after it.
    static USER_INFO: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(://)([^/ \t\n"']*)(@)"#).expect("the pattern is valid"));
    static QUERY_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([?&][A-Za-z0-9_.-]+=)([^& \t\n"']+)()"#).expect("the pattern is valid")
    });
    if !text.contains(['@', '=']) {
        return text.to_owned();
    }
    let hide = |found: &Captures| {
        let (whole, [before, secret, after]) = found.extract();
        if before.contains(PUBLIC_PARAMETER) {
            whole.to_owned()
        } else {
            format!("{before}{}{after}", replacement(secret))
        }
    };
    let text = USER_INFO.replace_all(text, hide);
    QUERY_VALUE.replace_all(&text, hide).into_owned()
}

/// A URL as it may be shown and recorded.
pub fn public_url(url: &str) -> String {
    hide_in_urls(url, |_| HIDDEN.into())
}

pub fn may_hold_secret(url: &str) -> bool {
    public_url(url) != url
}
