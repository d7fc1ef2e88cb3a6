//! Requests that are not timed.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode, Url, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{error_message, unexpected};
use crate::prometheus::MetricsPage;
use crate::request_error::{RequestError, RequestErrorKind};
use crate::text::truncated;
use crate::wire::Connector;

const MAX_PAGE_MIB: usize = 64;
const MAX_TOKENS_MIB: usize = 256;
const MAX_SNAPSHOT_MIB: usize = 1;
/// SGLang's `/health` may take 20 seconds.
const QUICK: Duration = Duration::from_secs(30);
const TOKENIZING: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Http {
    pub link: Arc<Connector>,
    client: reqwest::Client,
    patience: Duration,
}

impl Http {
    pub fn new(link: Connector) -> Result<Self, String> {
        Ok(Self {
            client: link.client().map_err(|error| error.to_string())?,
            link: Arc::new(link),
            patience: QUICK,
        })
    }

    /// Gives up on a route sooner than usual.
    pub fn within(self, patience: Duration) -> Self {
        Self {
            patience: patience.min(QUICK),
            ..self
        }
    }

    pub async fn get(&self, route: &str) -> Result<Value, RequestError> {
        let body = self.get_text(self.link.url(route), MAX_PAGE_MIB).await?;
        serde_json::from_str(&body)
            .map_err(|_| self.scrubbed(unexpected(&format!("JSON from {route}"), &body)))
    }

    pub async fn page(&self, url: &Url) -> Result<MetricsPage, RequestError> {
        MetricsPage::parse(&self.get_text(url.clone(), MAX_PAGE_MIB).await?)
            .map_err(|why| RequestErrorKind::Malformed.with_message(why.to_string()))
    }

    pub async fn probe(&self, route: &str) -> Result<String, RequestError> {
        self.get_text(self.link.url(route), MAX_SNAPSHOT_MIB).await
    }

    /// Whatever a route answers, or why it did not.
    pub async fn snapshot(&self, route: &str) -> Value {
        let mut snapshot = match self.probe(route).await {
            Ok(body) => {
                json!({ "body": serde_json::from_str(&body).unwrap_or(Value::String(body)) })
            }
            Err(fault) => json!({ "error": fault.message }),
        };
        self.link.redactor.redact_json(&mut snapshot);
        snapshot
    }

    pub async fn post(&self, route: &str, body: &Value) -> Result<String, RequestError> {
        let request = self
            .client
            .post(self.link.url(route))
            .header(header::CONTENT_TYPE, "application/json");
        let body = serde_json::to_vec(body).unwrap_or_default();
        self.send(request.body(body).timeout(TOKENIZING), MAX_TOKENS_MIB)
            .await
    }

    /// None if the route is not there, or is closed to us, as behind many gateways.
    pub async fn post_if_served<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &Value,
    ) -> Result<Option<T>, RequestError> {
        match self.post(route, body).await {
            Ok(reply) => Ok(serde_json::from_str(&reply).ok()),
            Err(fault) if matches!(fault.status, Some(300..=399 | 401 | 403..=405 | 501)) => {
                Ok(None)
            }
            Err(fault) => Err(fault),
        }
    }

    async fn get_text(&self, url: Url, most_mib: usize) -> Result<String, RequestError> {
        self.send(self.client.get(url).timeout(self.patience), most_mib)
            .await
    }

    async fn send(&self, request: RequestBuilder, most_mib: usize) -> Result<String, RequestError> {
        let mut reply = request
            .send()
            .await
            .map_err(|error| self.unreachable(&error))?;
        let mut body = Vec::with_capacity(
            (reply.content_length().unwrap_or_default() as usize).min(most_mib << 20),
        );
        while let Some(chunk) = reply
            .chunk()
            .await
            .map_err(|error| self.unreachable(&error))?
        {
            body.extend_from_slice(&chunk);
            if body.len() > most_mib << 20 {
                return Err(RequestErrorKind::TooLarge.with_message(format!(
                    "{} is over the limit of {most_mib} MiB",
                    reply.url().path()
                )));
            }
        }
        let body = String::from_utf8(body)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        if reply.status().is_success() {
            return Ok(body);
        }
        let fault = refusal(reply.status(), reply.headers(), &body);
        Err(self.scrubbed(RequestError {
            message: format!("{}: {}", reply.url().path(), fault.message),
            ..fault
        }))
    }

    fn unreachable(&self, error: &reqwest::Error) -> RequestError {
        // The innermost cause says what happened; the outer ones repeat the URL.
        let cause = std::iter::successors(Some(error as &dyn Error), |&error| error.source())
            .last()
            .map(ToString::to_string);
        let cause = cause.unwrap_or_default();
        let (kind, advice) = match () {
            () if cause.contains("certificate") => (
                RequestErrorKind::Tls,
                "; for a private authority, give the endpoint a `ca`",
            ),
            () if cause.contains("corrupt message") => (
                RequestErrorKind::Tls,
                "; the server may speak http://, not https://",
            ),
            () if error.is_timeout() => (RequestErrorKind::Timeout, ""),
            () => (RequestErrorKind::Connect, ""),
        };
        let tls = if kind == RequestErrorKind::Tls {
            "TLS failed: "
        } else {
            ""
        };
        self.scrubbed(kind.with_message(format!(
            "cannot reach {}: {tls}{cause}{advice}",
            self.link.public_url()
        )))
    }

    fn scrubbed(&self, fault: RequestError) -> RequestError {
        RequestError {
            message: truncated(&self.link.redactor.redact(&fault.message), 500),
            ..fault
        }
    }
}

/// The fault in a reply whose status is not a success.
pub fn refusal(status: StatusCode, headers: &header::HeaderMap, body: &str) -> RequestError {
    let words = match headers
        .get(header::LOCATION)
        .and_then(|to| to.to_str().ok())
        .filter(|_| status.is_redirection())
    {
        Some(to) => format!(
            "redirected to {}; redirects are not followed, so give the endpoint that URL",
            crate::http_url::public_url(to)
        ),
        None => error_message(body),
    };
    let separator = if words.is_empty() { "" } else { ": " };
    RequestError {
        status: Some(status.as_u16()),
        ..RequestErrorKind::Http.with_message(format!("HTTP {}{separator}{words}", status.as_u16()))
    }
}
