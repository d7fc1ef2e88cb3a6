//! Finds the credentials that are written inside a longer text, such as a URL or a command.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{is_credential_name, is_setting_a_credential, looks_generated, means_no_key};
use super::redactor::HIDDEN;
use crate::text::replace_ranges;

/// The one query parameter that is known not to be a credential.
pub const PUBLIC_PARAMETER: &str = "api-version";
/// In a route or a command, a generated query value this long is a credential whatever its name.
const MIN_OPAQUE_BYTES: usize = 20;

/// What kind of text is searched. The more that is known of it, the more can safely be hidden.
#[derive(Clone, Copy, PartialEq)]
pub enum CredentialSearch {
    /// The whole text is a server's URL: its user, password, query values and fragment.
    Url,
    /// A command, a route or a header: passwords in URLs, and settings that are named as secrets.
    Settings,
    /// Any other text: only passwords in URLs, and not those of an example.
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
        if self == Self::Text {
            found.retain(|range| looks_generated(&text[range.clone()]));
        } else {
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
        let found = self.find(&format!("{previous} {word}"));
        // A flag's value is the whole word, whatever spaces it has.
        if found.iter().any(|range| range.start == start) {
            return std::iter::once(0..word.len()).collect();
        }
        self.find(word)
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
            && !text[range.clone()]
                .split(':')
                .any(|part| part.starts_with('$'))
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
    name != "model"
        && value.len() >= MIN_OPAQUE_BYTES
        && !value.contains([' ', '$'])
        && looks_generated(value)
}

/// As in `Authorization: Bearer X`, `?key=X`, `HF_TOKEN=X`, `--password X` and `-u user:X`.
fn named_settings(text: &str) -> Vec<Range<usize>> {
    /// A name, and what parts it from its value. The value is not matched, since it may hold the
    /// next name, as in `--env=HF_TOKEN=X`. Names are ASCII: a pattern for every script's letters
    /// would take megabytes to compile.
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"(?i-u)([\w.-]+)\\?["']?(?:=|:[-=]|: *)|(?:\B(-[\w-]+)|\b(bearer))\s[\s\\]*"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    /// A quoted text, or a word, or the pairs of a cookie.
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#""([^"\\]+)\\?"|'([^']+)'"#;
        let word = r#"[^\s"&\\}]*[^\s"'&\\};]"#;
        let bare =
            format!(r#"["']?(?:(?:bearer|basic|token) +)?({word}(?:; *(?-u:[\w-])+={word})*)"#);
        Regex::new(&format!(r"(?i)^\\?(?:{quoted}|{bare})")).expect("the pattern is valid")
    });
    let mut found = Vec::new();
    for setting in NAME.captures_iter(text) {
        let (_, [name]) = setting.extract();
        let start = setting.get_match().end();
        let value = VALUE.captures(&text[start..]);
        if let Some(value) = value.and_then(|value| value.iter().skip(1).flatten().next())
            && is_credential(name, value.as_str())
        {
            found.push(start + value.start()..start + value.end());
        }
    }
    found
}

fn is_credential(name: &str, value: &str) -> bool {
    // A variable that a shell expands, the next flag, and vLLM's usual stand-in for a key.
    let value_only = value.strip_prefix("Bearer ").unwrap_or(value);
    if value_only.starts_with(['$', '-', '{']) || means_no_key(value) || value == "EMPTY" {
        return false;
    }
    let is_short_user_flag = name.starts_with('-') && name.ends_with('u') && name.len() <= 5;
    if is_short_user_flag || ["--user", "--proxy-user"].contains(&name) {
        return value
            .split_once(':')
            .is_some_and(|(_, password)| looks_generated(password));
    }
    let is_path = value.starts_with(['/', '.', '~']);
    (is_credential_name(name) && !is_path)
        || (is_setting_a_credential(name) && looks_generated(value))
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
                "curl -H 'Authorization: Bearer aB3dE5gH' x",
                "curl -H 'Authorization: Bearer _' x",
            ),
            ("curl -H 'X-Api-Key: aB3dE5gH'", "curl -H 'X-Api-Key: _'"),
            (
                "curl -u me:aB3dE5gH https://me:aB3dE5gH@host",
                "curl -u _ https://_@host",
            ),
            (
                "docker run --env=HF_TOKEN=aB3dE5gH --token aB3dE5gH",
                "docker run --env=HF_TOKEN=_ --token _",
            ),
            (
                "/health?key=aB3dE5gH&x=01234567890123456789",
                "/health?key=_&x=_",
            ),
            (r#"{"api_key": "aB3dE5gH"}"#, r#"{"api_key": "_"}"#),
            (
                "curl -su me:aB3dE5gH -H 'Cookie: lang=en; id=aB3dE5gH'",
                "curl -su _ -H 'Cookie: _'",
            ),
            (
                "x --password 'two words' --api-key \\\n  abc",
                "x --password '_' --api-key \\\n  _",
            ),
            (
                "x ${API_KEY:-abc} https://me:a$b@host",
                "x ${API_KEY:-_} https://_@host",
            ),
            ("AWS_SECRET_ACCESS_KEY=/aB3dE5gH", "AWS_SECRET_ACCESS_KEY=_"),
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
            "docker run --user vllm:vllm -e HF_HUB_DISABLE_IMPLICIT_TOKEN=1 x --api-key EMPTY",
            "curl --key client-key.pem; aws s3api get-object --key Qwen/Qwen3-32B-AWQ",
            "/v1/loads?include=core,memory,spec,queues&lora_name=sql-adapter-llama-3-8b",
            r#"curl -H "Authorization: Bearer $KEY" https://me:$PASSWORD@host"#,
        ] {
            assert_eq!(Settings.hide(text), text);
        }
        assert_eq!(
            Text.hide("key: value, db://user:password@h/?q=1"),
            "key: value, db://user:password@h/?q=1"
        );
    }
}
