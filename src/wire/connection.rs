//! An open connection that never blocks, and that stamps each write and each read.

use std::io::{self, BufRead, ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, RawFd};

use rustls::ClientConnection;

use super::clock::{self, Micros};
use super::{socket, tls};
use crate::request_error::{RequestError, RequestErrorKind};

/// Servers close idle connections after five seconds, so reusing one much older than this would
/// race them.
const MAX_IDLE: Micros = 2_000_000;
/// A stamp error this small is not worth a system call to rule out.
const NEGLIGIBLE_STAMP_ERROR: Micros = 100;

/// When the bytes of one read arrived, and when they were read.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadTimes {
    /// The read's stamp: the kernel's if it gave one, and otherwise `read_at`.
    pub arrived: Micros,
    pub read_at: Micros,
    /// The stamp of the read before, or the request's start.
    pub previous: Micros,
    pub by_kernel: bool,
}

pub(super) enum IdleState {
    Usable,
    /// The server has closed it, or has sent something unasked.
    Closed,
    /// The server may be about to time it out.
    TooOld,
}

/// Whether more can come on a connection. TLS can say that nothing will while TCP stays open.
#[derive(PartialEq)]
pub(super) enum Flow {
    Open,
    Ended,
}

pub struct Connection {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the socket has taken.
    written: usize,
    pub(super) last_read: ReadTimes,
    /// How many packets the reads so far account for. If the socket has received more, two shared
    /// a read: see `max_stamp_error`.
    packets_explained: u32,
    /// That of the last read, once it has been worked out.
    stamp_error: Option<Micros>,
    /// Whether it has carried a whole reply before.
    pub is_reused: bool,
    /// How long it took to open, which is at least a round trip.
    pub opened_in: Micros,
}

impl Connection {
    pub(super) fn new(stream: TcpStream, tls: Option<ClientConnection>, began: Micros) -> Self {
        let now = clock::now();
        let handshake_packets = if tls.is_some() {
            socket::packets_received(&stream)
        } else {
            None
        };
        Self {
            stream,
            tls: tls.map(Box::new),
            outgoing: Vec::new(),
            written: 0,
            last_read: ReadTimes {
                arrived: now,
                ..ReadTimes::default()
            },
            packets_explained: handshake_packets.unwrap_or(0),
            stamp_error: None,
            is_reused: false,
            opened_in: now - began,
        }
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.stream.as_raw_fd()
    }

    /// Writes as much of `message` as the socket takes, and returns the time of that write. `flush`
    /// writes the rest.
    pub(super) fn send(&mut self, message: Vec<u8>) -> Micros {
        match &mut self.tls {
            Some(tls) => {
                let _ = tls.writer().write_all(&message);
            }
            None => self.outgoing = message,
        }
        self.take_tls_output();
        let started = clock::now();
        self.flush();
        self.last_read.arrived = started;
        started
    }

    fn take_tls_output(&mut self) {
        while let Some(tls) = &mut self.tls
            && tls.wants_write()
        {
            let _ = tls.write_tls(&mut self.outgoing);
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// A failed write is not reported here: a server that refuses early has left its reason to be
    /// read.
    pub(super) fn flush(&mut self) {
        self.take_tls_output();
        while self.written < self.outgoing.len() {
            match self.stream.write(&self.outgoing[self.written..]) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => break,
            }
        }
        self.outgoing = Vec::new();
        self.written = 0;
    }

    /// Reads once into `buffer`, and stamps the read. None if nothing was waiting, and no bytes if
    /// the server has closed the connection.
    pub(super) fn receive<'a>(
        &mut self,
        buffer: &'a mut [u8],
    ) -> Result<Option<&'a [u8]>, RequestError> {
        let received = match socket::receive(&self.stream, buffer) {
            Ok(received) => received,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(broken(error)),
        };
        self.stamp(received.stamp_ns);
        Ok(Some(&buffer[..received.len]))
    }

    /// Gives `sink` the plain text of bytes that were received.
    pub(super) fn decode(
        &mut self,
        bytes: &[u8],
        mut sink: impl FnMut(&[u8]) -> Result<(), RequestError>,
    ) -> Result<Flow, RequestError> {
        match &mut self.tls {
            Some(session) => decrypt(session, bytes, sink),
            None => sink(bytes).map(|()| Flow::Open),
        }
    }

    fn stamp(&mut self, kernel_stamp_ns: Option<i64>) {
        let previous = self.last_read.arrived;
        let read_at = clock::now().max(previous);
        let kernel_stamp = kernel_stamp_ns.and_then(|stamp| clock::from_kernel(stamp, read_at));
        let arrived = kernel_stamp.unwrap_or(read_at).clamp(previous, read_at);
        self.last_read = ReadTimes {
            arrived,
            read_at,
            previous,
            by_kernel: kernel_stamp.is_some(),
        };
        self.packets_explained += 1;
        self.stamp_error = None;
    }

    pub fn last_arrival(&self) -> Micros {
        self.last_read.arrived
    }

    pub fn is_stamped_by_kernel(&self) -> bool {
        self.last_read.by_kernel
    }

    /// How much earlier than its stamp the start of the last read may have arrived, through the
    /// client's own lag.
    ///
    /// The kernel gives a read one stamp, that of its last packet. A read of one packet is
    /// therefore exact, however late it is made. But if the client was away for long enough that
    /// two packets were waiting, the first one's events get the second one's time. The error is
    /// then at most the time that the socket went `unattended`, and at most the time since the read
    /// before.
    ///
    /// A server may also put several events in one packet. They did arrive together, which is no
    /// fault of ours, so the socket's packet count is used to tell the two cases apart.
    pub(super) fn max_stamp_error(&mut self, unattended: Micros) -> Micros {
        let error = match self.stamp_error {
            Some(error) => error,
            None => self.bound_stamp_error(unattended),
        };
        *self.stamp_error.insert(error)
    }

    /// Whether all of the last read is known to have arrived after `time`.
    pub(super) fn arrived_after(&mut self, time: Micros, unattended: Micros) -> bool {
        let arrived = self.last_read.arrived;
        arrived > time && arrived - self.max_stamp_error(unattended) > time
    }

    fn bound_stamp_error(&mut self, unattended: Micros) -> Micros {
        let ReadTimes {
            arrived,
            read_at,
            previous,
            by_kernel,
        } = self.last_read;
        let error = unattended.max(read_at - arrived).min(arrived - previous);
        if !by_kernel || error <= NEGLIGIBLE_STAMP_ERROR {
            return error;
        }
        let Some(packets) = socket::packets_received(&self.stream) else {
            return error;
        };
        if packets <= self.packets_explained {
            return 0;
        }
        self.packets_explained = packets;
        error
    }

    pub(super) fn idle_state(&mut self) -> IdleState {
        if clock::now() - self.last_read.arrived > MAX_IDLE {
            return IdleState::TooOld;
        }
        let mut buffer = [0; 2048];
        let refuse_text = |_: &[u8]| {
            Err(RequestErrorKind::Malformed.with_message("a reply came before any request"))
        };
        loop {
            match self.receive(&mut buffer) {
                Ok(None) => return IdleState::Usable,
                Ok(Some([])) | Err(_) => return IdleState::Closed,
                // Bytes with no text in them are TLS session tickets, which come unasked and are
                // harmless.
                Ok(Some(bytes)) => {
                    if self.decode(bytes, refuse_text) != Ok(Flow::Open) {
                        return IdleState::Closed;
                    }
                }
            }
        }
    }
}

fn decrypt(
    session: &mut ClientConnection,
    mut bytes: &[u8],
    mut sink: impl FnMut(&[u8]) -> Result<(), RequestError>,
) -> Result<Flow, RequestError> {
    while !bytes.is_empty() && session.read_tls(&mut bytes).map_err(tls::failure)? > 0 {
        let state = session.process_new_packets().map_err(tls::failure)?;
        let mut plaintext = session.reader();
        while let Ok(text) = plaintext.fill_buf()
            && !text.is_empty()
        {
            let len = text.len();
            sink(text)?;
            plaintext.consume(len);
        }
        if state.peer_has_closed() {
            return Ok(Flow::Ended);
        }
    }
    Ok(Flow::Open)
}

pub(super) fn broken(error: io::Error) -> RequestError {
    RequestErrorKind::Disconnected.with_message(format!("the connection broke: {error}"))
}
