//! Parses the URLs in a plan.

pub use url::Url;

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
