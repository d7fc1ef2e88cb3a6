//! How to reach one server: its URL, headers, TLS and proxy. Timed and untimed requests share it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::secret::{PUBLIC_PARAMETER, Redactor, is_secret_name, public_url};

/// Servers close idle connections after five seconds, so reusing an older one would race them.
pub const MAX_IDLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ConnectorSettings {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// Values to hide besides those in the URLs and in headers with secret names.
    pub secrets: Vec<String>,
    pub ca: Option<PathBuf>,
    pub proxy: Option<String>,
    pub connect_timeout: Duration,
}

pub struct Proxy {
    pub url: Url,
    pub authorization: Option<HeaderValue>,
}

pub struct Connector {
    /// Without credentials, which are in `headers`.
    pub(super) base: Url,
    pub(super) headers: HeaderMap,
    pub(super) tls: Arc<ClientConfig>,
    pub(super) proxy: Option<Proxy>,
    pub(super) connect_timeout: Duration,
    /// The address that last answered, so that later connections skip the lookup and the dead addresses.
    pub(super) address: Mutex<Option<SocketAddr>>,
    pub secrets: Redactor,
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        Err(error) if text.contains("://") => Err(format!("this is not a URL: {error}")),
        _ => Err("a URL starts with http:// or https://".into()),
    }
}

impl Connector {
    pub fn new(settings: &ConnectorSettings) -> Result<Self, String> {
        let mut secrets = Redactor::default();
        settings
            .secrets
            .iter()
            .for_each(|secret| secrets.add(secret));
        let mut headers = HeaderMap::new();
        headers.insert(
            header::USER_AGENT,
            HeaderValue::from_static(concat!("inferplan/", env!("CARGO_PKG_VERSION"))),
        );
        // Compression would hold events back and cost the client time.
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        let mut base = parse_url(&settings.url)?;
        headers.extend(
            take_credentials(&mut base, &mut secrets).map(|value| (header::AUTHORIZATION, value)),
        );
        for (name, value) in &settings.headers {
            if is_secret_name(name) {
                // Both the whole value and the token after its scheme.
                [value, value.rsplit(' ').next().unwrap_or(value)]
                    .iter()
                    .for_each(|secret| secrets.add(secret));
            }
            let name = HeaderName::try_from(name)
                .map_err(|_| format!("`{name}` cannot be the name of a header"))?;
            let value = HeaderValue::try_from(value)
                .map_err(|_| format!("the `{name}` header must be one line of text"))?;
            headers.insert(name, value);
        }
        let proxy = settings.proxy.as_deref().map(parse_url).transpose()?;
        let proxy = proxy.map(|mut url| Proxy {
            authorization: take_credentials(&mut url, &mut secrets),
            url,
        });
        let tls = Arc::new(tls_config(base.scheme() == "https", settings.ca.as_ref())?);
        Ok(Self {
            base,
            headers,
            tls,
            proxy,
            connect_timeout: settings.connect_timeout,
            address: Mutex::default(),
            secrets,
        })
    }

    /// The URL of a route such as `/v1/models`, under the base URL's prefix and with its query.
    pub fn url(&self, route: &str) -> Url {
        let prefix = self.base.path().trim_end_matches('/');
        let (route, query) = route
            .split_once('?')
            .map_or((route, None), |(route, query)| (route, Some(query)));
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}{route}",
            prefix.strip_suffix("/v1").unwrap_or(prefix)
        ));
        let queries: Vec<&str> = self.base.query().into_iter().chain(query).collect();
        url.set_query(
            Some(queries.join("&"))
                .filter(|query| !query.is_empty())
                .as_deref(),
        );
        url
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    /// The base URL as it may be shown and recorded.
    pub fn shown(&self) -> String {
        public_url(self.base.as_str())
            .trim_end_matches('/')
            .to_owned()
    }

    /// A client for requests that are not timed. It follows no redirect and retries nothing.
    pub fn client(&self) -> reqwest::Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(ClientConfig::clone(&self.tls))
            .default_headers(self.headers.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.connect_timeout)
            // An idle connection would hold one of a small server's threads during a run.
            .pool_max_idle_per_host(0)
            .no_proxy();
        if let Some(Proxy { url, authorization }) = &self.proxy {
            builder = builder.proxy(authorization.iter().cloned().fold(
                reqwest::Proxy::all(url.clone())?,
                reqwest::Proxy::custom_http_auth,
            ));
        }
        builder.build()
    }
}

/// Moves a URL's user and password into a Basic authorization, and notes every secret in the URL.
fn take_credentials(url: &mut Url, secrets: &mut Redactor) -> Option<HeaderValue> {
    url.set_fragment(None);
    url.query_pairs()
        .filter(|(name, _)| name != PUBLIC_PARAMETER)
        .for_each(|(_, value)| secrets.add(&value));
    let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let (user, password) = (decoded(url.username()), url.password().map(decoded));
    if user.is_empty() && password.is_none() {
        return None;
    }
    let token = BASE64_STANDARD.encode(format!(
        "{user}:{}",
        password.as_deref().unwrap_or_default()
    ));
    secrets.add(&token);
    secrets.add(password.as_deref().unwrap_or(&user));
    let _ = (url.set_username(""), url.set_password(None));
    HeaderValue::try_from(format!("Basic {token}")).ok()
}

fn tls_config(is_https: bool, ca: Option<&PathBuf>) -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    if !is_https {
        // Loading the system's roots would be most of a short run's start-up time.
        return Ok(builder
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth());
    }
    let mut roots = Vec::new();
    if let Some(path) = ca {
        let wrong = |why: &dyn std::fmt::Display| {
            format!("cannot use the CA file {}: {why}", path.display())
        };
        let pem = crate::text::read(path, 16).map_err(|error| wrong(&error))?;
        roots = CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| wrong(&error))?;
        if roots.is_empty() {
            return Err(wrong(&"it holds no PEM certificate"));
        }
    }
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(roots, provider);
    let verifier =
        verifier.map_err(|error| format!("cannot load trusted certificates: {error}"))?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}
