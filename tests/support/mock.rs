//! A server on loopback that plays a script of bytes and waits for each request.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

/// Bytes with no wait between them go out in one packet. Its stamp is exact however late the client
/// reads it, so a busy test machine does not make the run invalid.
#[derive(Clone)]
pub enum Step {
    /// One HTTP chunk.
    Chunk(Vec<u8>),
    Raw(Vec<u8>),
    Wait(u64),
    Until(Arc<dyn Fn() -> bool + Send + Sync>),
    Close,
}

pub type Script = Vec<Step>;

#[derive(Clone)]
pub struct Seen {
    /// With its query.
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    /// How many requests its connection carried before it.
    pub reuse: usize,
    /// The connections that were open when it came, its own included.
    pub open_connections: usize,
}

impl Seen {
    pub fn is(&self, route: &str) -> bool {
        self.target.split('?').next().unwrap().ends_with(route)
    }

    pub fn generates(&self) -> bool {
        [
            "/completions",
            "/generate",
            "/responses",
            "/messages",
            "/embeddings",
            "/rerank",
        ]
        .iter()
        .any(|route| self.is(route))
    }

    pub fn prompt(&self) -> &str {
        self.body["messages"]
            .as_array()
            .and_then(|all| all.last()?["content"].as_str())
            .or(self.body["prompt"].as_str())
            .unwrap_or_default()
    }

    /// The `{{ index }}` that ends the usual prompt.
    pub fn index(&self) -> usize {
        self.prompt()
            .trim_end_matches('.')
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// A token is a word, and the chat template adds four.
    pub fn tokens(&self) -> u64 {
        self.prompt().split_whitespace().count() as u64 + 4
    }
}

pub fn data(event: impl std::fmt::Display) -> Step {
    Step::Chunk(format!("data: {event}\n\n").into())
}

pub fn delta(delta: Value) -> Step {
    data(json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] }))
}

pub fn role() -> Script {
    vec![delta(json!({ "role": "assistant", "content": "" }))]
}

pub fn wait(ms: u64) -> Script {
    vec![Step::Wait(ms)]
}

pub fn words_in(field: &str, count: usize, gap: u64) -> Script {
    let mut script = Vec::new();
    for word in 0..count {
        if word > 0 && gap > 0 {
            script.push(Step::Wait(gap));
        }
        script.push(delta(json!({ field: " word" })));
    }
    script
}

pub fn words(count: usize) -> Script {
    words_in("content", count, 30)
}

pub fn end_with(finish: &str, usage: Value) -> Script {
    vec![
        data(json!({ "choices": [{ "delta": {}, "finish_reason": finish }] })),
        data(json!({ "choices": [], "usage": usage })),
        data("[DONE]"),
    ]
}

pub fn end(tokens: usize) -> Script {
    end_with(
        "stop",
        json!({ "prompt_tokens": 20, "completion_tokens": tokens }),
    )
}

pub fn stream(parts: &[Script]) -> Script {
    let head = Step::Raw(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            .into(),
    );
    [
        vec![head],
        parts.concat(),
        vec![Step::Raw("0\r\n\r\n".into())],
    ]
    .concat()
}

pub fn healthy() -> Script {
    stream(&[role(), words_in("content", 3, 0), end(3)])
}

pub fn reply(status: u16, headers: &str, body: impl std::fmt::Display) -> Script {
    let body = body.to_string();
    vec![Step::Raw(
        format!(
            "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        )
        .into(),
    )]
}

pub fn ok(body: impl std::fmt::Display) -> Script {
    reply(200, "", body)
}

/// What a server of no known family answers on routes that generate nothing.
pub fn generic(seen: &Seen) -> Script {
    if seen.is("/v1/models") {
        ok(json!({ "data": [{ "id": "m" }] }))
    } else {
        reply(404, "", r#"{"detail":"Not Found"}"#)
    }
}

/// The same for vLLM, whose metrics page is `page`.
pub fn vllm(seen: &Seen, page: &str) -> Script {
    match () {
        () if seen.is("/v1/models") => {
            ok(json!({ "data": [{ "id": "m", "owned_by": "vllm", "max_model_len": 131_072 }] }))
        }
        () if seen.is("/tokenize") => ok(json!({ "count": seen.tokens(), "tokens": [7] })),
        () if seen.is("/metrics") => ok(page),
        () => generic(seen),
    }
}

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

type Handler = dyn Fn(&Seen, &[Seen]) -> Script + Send + Sync;

impl Mock {
    /// A generic server that answers each generating request with `script`.
    pub fn generating(script: impl Fn(&Seen) -> Script + Send + Sync + 'static) -> Self {
        Self::new(move |seen, _| {
            if seen.generates() {
                script(seen)
            } else {
                generic(seen)
            }
        })
    }

    /// The handler gets each request, and the generating requests that came before it.
    pub fn new(handler: impl Fn(&Seen, &[Seen]) -> Script + Send + Sync + 'static) -> Self {
        Self::serve(Arc::new(handler), None)
    }

    /// Serves HTTPS as `localhost`, and returns the PEM of the authority that signed for it.
    pub fn with_tls(
        handler: impl Fn(&Seen, &[Seen]) -> Script + Send + Sync + 'static,
    ) -> (Self, String) {
        let (config, authority) = tls_config();
        (Self::serve(Arc::new(handler), Some(config)), authority)
    }

    fn serve(handler: Arc<Handler>, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN).unwrap();
        let url = format!(
            "{}:{}",
            if tls.is_some() {
                "https://localhost"
            } else {
                "http://127.0.0.1"
            },
            listener.local_addr().unwrap().port()
        );
        let log = seen.clone();
        let generated = Arc::<Mutex<Vec<Seen>>>::default();
        let open = Arc::new(());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (handler, log, generated, tls) =
                    (handler.clone(), log.clone(), generated.clone(), tls.clone());
                let open = open.clone();
                let answer = move |mut request: Seen| {
                    // Each connection holds one count, and the listener the other.
                    request.open_connections = Arc::strong_count(&open) - 1;
                    let mut before = generated.lock().unwrap();
                    let script = handler(&request, &before);
                    if request.generates() {
                        before.push(request.clone());
                    }
                    log.lock().unwrap().push(request);
                    script
                };
                let _ = socket.set_nodelay(true);
                std::thread::spawn(move || match tls {
                    Some(tls) => converse(
                        rustls::StreamOwned::new(
                            rustls::ServerConnection::new(tls).unwrap(),
                            socket,
                        ),
                        answer,
                    ),
                    None => converse(socket, answer),
                });
            }
        });
        Self { url, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn generated(&self) -> Vec<Seen> {
        self.seen().into_iter().filter(Seen::generates).collect()
    }
}

/// A server's settings for `localhost`, and the PEM of the authority that signed for it.
pub fn tls_config() -> (Arc<rustls::ServerConfig>, String) {
    let (authority, certificate, key) = certificates();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![certificate.der().clone()], key.into());
    (Arc::new(config.unwrap()), authority)
}

/// An authority's PEM, and a certificate and key for `localhost` that it signed.
pub fn certificates() -> (String, rcgen::Certificate, rcgen::KeyPair) {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = rcgen::CertificateParams::new(["localhost".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    (authority.pem(), certificate, key)
}

fn converse(socket: impl Read + Write, answer: impl Fn(Seen) -> Script) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    for reuse in 0.. {
        let head: Vec<String> = socket
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
            break;
        };
        let headers: HashMap<_, _> = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut body = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |length: &String| length.parse().unwrap())
        ];
        socket.read_exact(&mut body)?;
        let script = answer(Seen {
            target: target.into(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            reuse,
            open_connections: 0,
        });
        if play(script, socket.get_mut())?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Breaks if the script closes the connection.
fn play(script: Script, socket: &mut impl Write) -> io::Result<ControlFlow<()>> {
    let mut packet = BufWriter::new(socket);
    for step in script {
        match step {
            Step::Chunk(bytes) => {
                write!(packet, "{:x}\r\n", bytes.len())?;
                packet.write_all(&bytes)?;
                packet.write_all(b"\r\n")?;
            }
            Step::Raw(bytes) => packet.write_all(&bytes)?,
            Step::Wait(ms) => {
                packet.flush()?;
                std::thread::sleep(Duration::from_millis(ms));
            }
            Step::Until(holds) => {
                packet.flush()?;
                super::wait_until("the script's condition", 30, &*holds);
            }
            Step::Close => return packet.flush().map(ControlFlow::Break),
        }
    }
    packet.flush().map(ControlFlow::Continue)
}

/// The URL of a relay to a mock at `localhost`, which holds each new connection for a while.
pub fn delayed(url: &str, ms: u64) -> String {
    let (origin, port) = url.rsplit_once(':').unwrap();
    let target = format!("127.0.0.1:{port}");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = format!("{origin}:{}", listener.local_addr().unwrap().port());
    let copy = |mut from: TcpStream, mut to: TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&target).unwrap();
            let from_client = client.try_clone().unwrap();
            let to_server = server.try_clone().unwrap();
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(ms));
                copy(from_client, to_server);
            });
            std::thread::spawn(move || copy(server, client));
        }
    });
    relay
}
