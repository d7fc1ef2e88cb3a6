//! Finds the credentials that are written inside a longer text, such as a URL or a command.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{is_setting_a_credential, means_no_key};
use super::redactor::HIDDEN;
use crate::text::replace_ranges;

/// The one query parameter that is known not to be a credential.
pub const PUBLIC_PARAMETER: &str = "api-version";
/// In a route or a command, a query value this long is taken for a credential whatever its name.
const MIN_OPAQUE_BYTES: usize = 20;

/// What kind of text is searched. The more that is known of it, the more can safely be hidden.
#[derive(Clone, Copy, PartialEq)]
pub enum CredentialSearch {
    /// The whole text is a server's URL: its user, password, query values and fragment.
    Url,
    /// A command, a route or a header: passwords in URLs, and settings that are named as secrets.
    Settings,
    /// Any other text: only passwords in URLs.
    Text,
}

impl CredentialSearch {
    pub fn find(self, text: &str) -> Vec<Range<usize>> {
        if self == Self::Url {
            let start = text.find("://").map_or(0, |scheme| scheme + 3);
            let mut found = query_values(text, |name, _| name != PUBLIC_PARAMETER);
            found.extend(user_info(text, start..text.len()));
            found.extend(text.find('#').map(|mark| mark + 1..text.len()));
            return found;
        }
        let mut found = user_info_in_text(text);
        if self == Self::Settings {
            found.extend(named_settings(text));
            found.extend(query_values(text, is_opaque));
        }
        found
    }

    /// The same, in a word of a command, where the word before may be the flag that names it.
    pub fn find_after(self, previous: &str, word: &str) -> Vec<Range<usize>> {
        if self != Self::Settings || !previous.starts_with('-') {
            return self.find(word);
        }
        let start = previous.len() + 1;
        let found = self.find(&format!("{previous} {word}")).into_iter();
        found
            .filter(|range| range.start >= start)
            .map(|range| range.start - start..range.end - start)
            .collect()
    }

    pub fn finds_any(self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    /// The text as it may be shown and recorded.
    pub fn hide(self, text: &str) -> String {
        replace_ranges(text, self.find(text), |_| HIDDEN.into())
    }
}

/// The user and password at the start of `url`, which is a part of `text` that follows `://`.
fn user_info(text: &str, url: Range<usize>) -> Option<Range<usize>> {
    let rest = &text[url.clone()];
    let authority = rest.split(['/', '?', '#']).next()?;
    // A password with a bare `/` in it looks like a port that is not a number.
    let host = authority.rsplit(['@', ']']).next()?;
    let has_odd_port = host
        .split_once(':')
        .is_some_and(|(_, port)| !port.bytes().all(|byte| byte.is_ascii_digit()));
    let end = if has_odd_port { rest } else { authority }.rfind('@')?;
    Some(url.start..url.start + end)
}

fn user_info_in_text(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, separator) in text.match_indices("://") {
        let start = at + separator.len();
        let len = text[start..].find(char::is_whitespace);
        let end = len.map_or(text.len(), |len| start + len);
        // In HTTP a user without a password is itself the key. An `ssh://` user is only a name.
        let is_http = text[..at].ends_with("http") || text[..at].ends_with("https");
        if let Some(range) = user_info(text, start..end)
            && (is_http || text[range.clone()].contains(':'))
            && !text[range.clone()].contains('$')
        {
            found.push(range);
        }
    }
    found
}

/// The values in a query that `is_secret` picks by name and value. One without a name has the name
/// `""`.
fn query_values(text: &str, is_secret: fn(&str, &str) -> bool) -> Vec<Range<usize>> {
    let Some(mark) = text.find('?') else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let mut end = mark;
    for pair in text[mark + 1..].split('&') {
        end += 1 + pair.len();
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        // A bare Base64 token ends in `=`, and so looks like a name with no value.
        let value = if value.trim_matches('=').is_empty() {
            pair
        } else {
            value
        };
        if !value.is_empty() && is_secret(name, value) {
            found.push(end - value.len()..end);
        }
    }
    found
}

fn is_opaque(name: &str, value: &str) -> bool {
    name != "model" && value.len() >= MIN_OPAQUE_BYTES && !value.contains([' ', '$'])
}

/// As in `Authorization: Bearer X`, `?key=X`, `HF_TOKEN=X`, `--password X` and `-u user:X`.
fn named_settings(text: &str) -> Vec<Range<usize>> {
    /// A name, and what parts it from its value. The value is not matched, since it may hold the
    /// next name, as in `--env=HF_TOKEN=X`.
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?i)(?:([\w.-]+)\\?["']?(?:=|: *)|(?:\B(-[\w-]+)|\b(bearer)) +)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?i)^\\?["']?(?:(?:bearer|basic|token) +)?([^\s"&\\]*[^\s"'&\\])"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mut found = Vec::new();
    for setting in NAME.captures_iter(text) {
        let (_, [name]) = setting.extract();
        let start = setting.get_match().end();
        let Some(value) = VALUE
            .captures(&text[start..])
            .and_then(|value| value.get(1))
        else {
            continue;
        };
        let is_login = ["-u", "--user", "--proxy-user"].contains(&name)
            && value.as_str().contains(|c: char| c.is_ascii_alphabetic())
            && value.as_str().contains(':');
        // A variable that a shell expands, a path and the next flag are no secrets.
        let is_literal = !value.as_str().starts_with(['$', '/', '.', '~', '-', '{'])
            && !means_no_key(value.as_str());
        if is_literal && (is_login || is_setting_a_credential(name)) {
            found.push(start + value.start()..start + value.end());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::CredentialSearch::{Settings, Text, Url};

    #[test]
    fn a_servers_url_keeps_only_its_address_and_names() {
        for (url, hidden) in [
            ("http://me:it's a p@ss@host:80/v1", "http://_@host:80/v1"),
            ("http://me:pa/ss@host/v1", "http://_@host/v1"),
            ("me:pass@host", "_@host"),
            (
                "http://h/?a[b]=x'y&bare&api-version=1",
                "http://h/?a[b]=_&_&api-version=1",
            ),
            ("http://h/?YWJj==", "http://h/?_"),
            ("http://h/#token", "http://h/#_"),
            (
                "http://[::1]:80/models/@cf/llama",
                "http://[::1]:80/models/@cf/llama",
            ),
        ] {
            assert_eq!(Url.hide(url).replace("[hidden]", "_"), hidden);
        }
    }

    #[test]
    fn a_command_loses_its_credentials() {
        for (command, hidden) in [
            (
                "curl -H 'Authorization: Bearer abc' x",
                "curl -H 'Authorization: Bearer _' x",
            ),
            ("curl -H 'X-Api-Key: abc'", "curl -H 'X-Api-Key: _'"),
            (
                "curl -u me:abc https://me:abc@host",
                "curl -u _ https://_@host",
            ),
            (
                "docker run --env=HF_TOKEN=abc --token abc",
                "docker run --env=HF_TOKEN=_ --token _",
            ),
            (
                "/health?key=abc&x=01234567890123456789",
                "/health?key=_&x=_",
            ),
            (r#"{"api_key": "abc"}"#, r#"{"api_key": "_"}"#),
        ] {
            assert_eq!(Settings.hide(command).replace("[hidden]", "_"), hidden);
        }
    }

    #[test]
    fn ordinary_settings_are_left_alone() {
        for text in [
            "serve --max-tokens 5 --eos-token </s> --api-key $KEY --ssl-key /etc/k.pem",
            "docker run -u 1000:1000 image:tag@sha256:abc ssh://ops@gpu1:22",
            "/slots?model=some-organisation/some-long-name&format=json",
        ] {
            assert_eq!(Settings.hide(text), text);
        }
        assert_eq!(
            Text.hide("key: value, http://h/?q=1"),
            "key: value, http://h/?q=1"
        );
    }
}
