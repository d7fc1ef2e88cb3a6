//! A connection that we own, so that writes and arrivals are stamped at the socket.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use super::clock::{self, Micros};
use super::connector::{Connector, Proxy};
use super::early_reader::Watch;
use super::{read_batching, socket};
use crate::request_error::{RequestError, RequestErrorKind};

const MAX_IDLE: std::time::Duration = std::time::Duration::from_secs(2);

thread_local! {
    /// Every read is consumed before its task yields, so a thread's connections share one buffer.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 * 1024].into());
}

/// When the last read's bytes arrived, and when they were read.
#[derive(Clone, Copy, Default)]
struct Arrival {
    at: Micros,
    read_at: Micros,
    /// The arrival before this one, or the request's start.
    previous: Micros,
    by_kernel: bool,
    by_lookout: bool,
}

pub struct Connection {
    /// Before `stream`, so that it is dropped first.
    watch: Option<Watch>,
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    outgoing: Vec<u8>,
    written: usize,
    arrival: Arrival,
    /// Reads so far, plus packets known to have shared a read with another.
    packets_explained: u32,
    /// Whether it has carried a whole reply before.
    pub reused: bool,
    /// How long it took to open, which is at least a round trip.
    pub opened_in: Micros,
}

type Sink<'a> = &'a mut dyn FnMut(&[u8], Micros) -> Result<(), RequestError>;

impl Connection {
    pub async fn open(link: &Connector) -> Result<Self, RequestError> {
        let late = || {
            format!(
                "no connection to {} within {}",
                link.public_url(),
                humantime::format_duration(link.connect_timeout)
            )
        };
        let opened = tokio::time::timeout(link.connect_timeout, Self::open_untimed(link)).await;
        opened.map_err(|_| RequestErrorKind::Timeout.with_message(late()))?
    }

    async fn open_untimed(link: &Connector) -> Result<Self, RequestError> {
        let refused = |error: io::Error| {
            RequestErrorKind::Connect
                .with_message(format!("cannot connect to {}: {error}", link.public_url()))
        };
        let began = clock::now();
        let mut stream = dial(link).await.map_err(refused)?;
        stream.set_nodelay(true).map_err(refused)?;
        socket::request_stamps(&stream);
        let mut tls = None;
        if link.base.scheme() == "https" {
            if let Some(proxy) = &link.proxy {
                tunnel(&mut stream, link, proxy).await.map_err(refused)?;
            }
            let name = ServerName::try_from(bare_host(&link.base).to_owned()).map_err(tls_fault)?;
            let mut session = ClientConnection::new(link.tls.clone(), name).map_err(tls_fault)?;
            session.set_buffer_limit(None);
            tls = Some(Box::new(session));
        }
        let arrival = Arrival::default();
        let mut connection = Self {
            watch: None,
            stream,
            tls,
            outgoing: Vec::new(),
            written: 0,
            arrival,
            packets_explained: 0,
            reused: false,
            opened_in: 0,
        };
        while connection
            .tls
            .as_ref()
            .is_some_and(|tls| tls.is_handshaking())
        {
            if !poll_fn(|context| connection.poll_read(context, &mut |_, _| Ok(()))).await? {
                return Err(tls_fault(
                    "the server closed the connection during the handshake",
                ));
            }
        }
        poll_fn(|context| connection.poll_flush(context)).await;
        connection.arrival.at = clock::now();
        connection.opened_in = connection.arrival.at - began;
        Ok(connection)
    }

    /// Starts writing `message`, and returns the time of that write. `poll_read` writes any rest.
    pub(super) fn send(&mut self, message: Vec<u8>) -> Micros {
        match &mut self.tls {
            Some(tls) => drop(tls.writer().write_all(&message)),
            None => (self.outgoing, self.written) = (message, 0),
        }
        self.take_tls_output();
        read_batching::note_send();
        let started = clock::now();
        self.written += self
            .stream
            .try_write(&self.outgoing[self.written..])
            .unwrap_or(0);
        self.arrival.at = started;
        started
    }

    /// Has the lookout take the reply's first reads, until `stand_down`.
    pub fn post_lookout(&mut self) {
        self.watch = Watch::begin(&self.stream);
    }

    /// Ends the lookout's watch, as soon as all that it read has been taken.
    pub fn stand_down(&mut self) -> bool {
        self.watch.take_if(|watch| watch.stand_down());
        self.watch.is_none()
    }

    fn take_tls_output(&mut self) {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            let _ = tls.write_tls(&mut self.outgoing);
        }
    }

    /// A failed write is not reported here: a server that refuses early has left its reason to be read.
    fn poll_flush(&mut self, context: &mut Context) -> Poll<()> {
        self.take_tls_output();
        while self.written < self.outgoing.len() {
            let ready = ready!(self.stream.poll_write_ready(context));
            match ready.and_then(|()| self.stream.try_write(&self.outgoing[self.written..])) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => break,
            }
        }
        (self.outgoing, self.written) = (Vec::new(), 0);
        Poll::Ready(())
    }

    /// Hands one read to `sink`, with its arrival time. False at the end of the stream.
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context,
        sink: Sink,
    ) -> Poll<Result<bool, RequestError>> {
        if self.tls.is_some() || !self.outgoing.is_empty() {
            let _ = self.poll_flush(context);
        }
        let early = self.watch.as_ref().map(Watch::early);
        let mut early = early
            .as_ref()
            .map(|early| early.lock().expect("no holder panics"));
        if let Some(early) = &mut early {
            match early.pieces.pop_front() {
                Some(piece) => {
                    return Poll::Ready(self.deliver(
                        &piece.bytes,
                        piece.stamp_ns,
                        Some(piece.read_at),
                        sink,
                    ));
                }
                None => early.owner = Some(context.waker().clone()),
            }
        }
        loop {
            ready!(self.stream.poll_read_ready(context)).map_err(broken)?;
            let read = BUFFER.with_borrow_mut(|buffer| {
                let mut received = None;
                let attempt = self.stream.try_io(Interest::READABLE, || {
                    let len = received
                        .insert(socket::receive(self.stream.as_raw_fd(), buffer)?)
                        .len;
                    // A short read emptied the socket. Saying so saves the system call that would find it empty.
                    if len < buffer.len() {
                        Err(ErrorKind::WouldBlock.into())
                    } else {
                        Ok(())
                    }
                });
                match (received, attempt) {
                    (Some(received), _) => {
                        Some(self.deliver(&buffer[..received.len], received.stamp_ns, None, sink))
                    }
                    (None, Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                        Some(Err(broken(error)))
                    }
                    (None, _) => None,
                }
            });
            if let Some(read) = read {
                return Poll::Ready(read);
            }
        }
    }

    /// `early` is when the lookout read the bytes, if it did.
    fn deliver(
        &mut self,
        mut bytes: &[u8],
        stamp_ns: Option<i64>,
        early: Option<Micros>,
        sink: Sink,
    ) -> Result<bool, RequestError> {
        let (now, previous) = (clock::now(), self.arrival.at);
        let (stamp, read_at) = (
            stamp_ns.and_then(|stamp| clock::from_kernel(stamp, now)),
            early.unwrap_or(now).max(previous),
        );
        let at = stamp.unwrap_or(read_at).clamp(previous, read_at);
        self.arrival = Arrival {
            at,
            read_at,
            previous,
            by_kernel: stamp.is_some(),
            by_lookout: early.is_some(),
        };
        read_batching::note_read(stamp.is_some());
        self.packets_explained += 1;
        if bytes.is_empty() {
            return Ok(false);
        }
        let Some(tls) = &mut self.tls else {
            return sink(bytes, at).map(|()| true);
        };
        while !bytes.is_empty() && tls.read_tls(&mut bytes).map_err(tls_fault)? > 0 {
            tls.process_new_packets().map_err(tls_fault)?;
            let mut plaintext = tls.reader();
            while let Ok(text @ [_, ..]) = plaintext.fill_buf() {
                let len = text.len();
                sink(text, at)?;
                plaintext.consume(len);
            }
        }
        Ok(true)
    }

    pub fn last_arrival(&self) -> Micros {
        self.arrival.at
    }

    pub fn stamped_by_kernel(&self) -> bool {
        self.arrival.by_kernel
    }

    /// How much earlier than its stamp the start of the last read may have arrived, through the client's own lag.
    pub fn doubt(&mut self) -> Micros {
        const NEGLIGIBLE: Micros = 100;
        let Arrival {
            at,
            read_at,
            previous,
            by_kernel,
            by_lookout,
        } = self.arrival;
        let away = if by_lookout { 0 } else { clock::away(read_at) };
        let doubt = away.max(read_at - at).min(at - previous);
        if doubt > NEGLIGIBLE
            && let Some(packets) = socket::packets_received(&self.stream).filter(|_| by_kernel)
        {
            // What came in one packet was sent together, and its stamp is exact however late we read it.
            let shared_a_read = packets > self.packets_explained;
            self.packets_explained =
                self.packets_explained
                    .max(if by_lookout { 0 } else { packets });
            return if shared_a_read { doubt } else { 0 };
        }
        doubt
    }

    /// Whether the server has neither closed it nor sent anything, and is not about to time it out.
    pub fn is_usable(&mut self) -> bool {
        if clock::now() - self.arrival.at > clock::micros(MAX_IDLE) {
            return false;
        }
        let mut buffer = [0; 2048];
        loop {
            let unasked: Sink =
                &mut |_, _| Err(RequestErrorKind::Malformed.with_message("unasked"));
            match socket::receive(self.stream.as_raw_fd(), &mut buffer) {
                // TLS session tickets come unasked, and are harmless.
                Ok(received)
                    if self.deliver(&buffer[..received.len], None, None, unasked) == Ok(true) => {}
                other => return other.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            }
        }
    }
}

fn broken(error: io::Error) -> RequestError {
    RequestErrorKind::Disconnected.with_message(format!("the connection broke: {error}"))
}

fn tls_fault(error: impl std::fmt::Display) -> RequestError {
    super::tls::failure(error)
}

fn bare_host(url: &reqwest::Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// Connects to the first of the host's addresses that answers.
async fn dial(link: &Connector) -> io::Result<TcpStream> {
    let known = || link.address.lock();
    let url = link.proxy.as_ref().map_or(&link.base, |proxy| &proxy.url);
    let remembered = *known();
    let addresses: Vec<SocketAddr> = match remembered {
        Some(address) => vec![address],
        None => {
            tokio::net::lookup_host((bare_host(url), url.port_or_known_default().unwrap_or(80)))
                .await?
                .collect()
        }
    };
    let mut failure = io::Error::other("the host has no address");
    for address in &addresses {
        match tokio::time::timeout(
            link.connect_timeout / addresses.len() as u32,
            TcpStream::connect(address),
        )
        .await
        {
            Ok(Ok(stream)) => {
                *known() = Some(*address);
                return Ok(stream);
            }
            Ok(Err(error)) => failure = error,
            Err(late) => failure = late.into(),
        }
    }
    *known() = None;
    Err(failure)
}

async fn tunnel(stream: &mut TcpStream, link: &Connector, proxy: &Proxy) -> io::Result<()> {
    let target = format!(
        "{}:{}",
        link.base.host_str().unwrap_or_default(),
        link.base.port().unwrap_or(443)
    );
    let credentials = proxy
        .authorization
        .as_ref()
        .and_then(|value| value.to_str().ok());
    let credentials = credentials
        .map(|value| format!("proxy-authorization: {value}\r\n"))
        .unwrap_or_default();
    stream
        .write_all(
            format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{credentials}\r\n").as_bytes(),
        )
        .await?;
    let mut head = Vec::new();
    while head.len() < 1 << 16 && stream.read_buf(&mut head).await? > 0 {
        match ureq_proto::parser::try_parse_response::<64>(&head).map_err(io::Error::other)? {
            Some((_, reply)) if reply.status().is_success() => return Ok(()),
            Some((_, reply)) => {
                return Err(io::Error::other(format!(
                    "the proxy answered {}",
                    reply.status()
                )));
            }
            None => {}
        }
    }
    Err(io::Error::other("the proxy did not open a tunnel"))
}

/// Idle connections to one server. The newest is used first, so that no more stay open than the load needs.
pub struct Pool {
    pub link: Arc<Connector>,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub fn new(link: Arc<Connector>) -> Self {
        Self {
            link,
            idle: Mutex::default(),
        }
    }

    pub async fn take(&self) -> Result<Connection, RequestError> {
        loop {
            let newest = self.idle.lock().expect("no holder panics").pop();
            let Some(mut connection) = newest else {
                return Box::pin(Connection::open(&self.link)).await;
            };
            if connection.is_usable() {
                return Ok(connection);
            }
        }
    }

    pub fn put(&self, connection: Connection) {
        self.idle.lock().expect("no holder panics").push(connection);
    }

    /// Opens connections ahead of their use. A failure is left for the request that needs one to meet and record.
    pub async fn fill(&self, count: usize) {
        use futures::StreamExt;
        /// More at once could overflow a server's listen queue, and a dropped SYN costs a second.
        const AT_ONCE: usize = 64;
        let mut opening = futures::stream::iter(0..count)
            .map(|_| Connection::open(&self.link))
            .buffer_unordered(AT_ONCE);
        while let Some(Ok(connection)) = opening.next().await {
            self.put(connection);
        }
    }
}
