//! A thread that takes the first reads of each reply when the measuring thread has thousands of streams to go round.
//!
//! A read has only its last packet's stamp, so a first token that waits for its turn until the second has come is
//! stamped late. The lookout does nothing else, and so reads it at once. It parses nothing: the connection gets the
//! same bytes in the same order, each with the stamp that it came with.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::task::Waker;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};

use super::clock::{self, Micros};
use super::socket;

/// Enough for the headers, a role, and a first token, each in a packet of its own.
const MAX_READS: usize = 4;

pub struct Piece {
    pub bytes: Vec<u8>,
    pub stamp_ns: Option<i64>,
    pub read_at: Micros,
}

/// Whoever holds this may read the socket, which keeps the bytes in order.
pub struct Early {
    pub pieces: VecDeque<Piece>,
    /// The lookout may have emptied the socket before the owner's runtime saw it readable.
    pub owner: Option<Waker>,
    reads_left: usize,
}

struct EarlyReader {
    registry: Registry,
    watched: Mutex<HashMap<RawFd, Arc<Mutex<Early>>>>,
}

static LOOKOUT: LazyLock<io::Result<Arc<EarlyReader>>> = LazyLock::new(|| {
    let poll = Poll::new()?;
    let early_reader = Arc::new(EarlyReader {
        registry: poll.registry().try_clone()?,
        watched: Mutex::default(),
    });
    let shared = early_reader.clone();
    std::thread::Builder::new()
        .name("lookout".into())
        .spawn(move || shared.keep_watch(poll))?;
    Ok(early_reader)
});

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}

impl EarlyReader {
    fn keep_watch(&self, mut poll: Poll) {
        let (mut events, mut buffer) = (Events::with_capacity(1024), [0; 16 * 1024]);
        while poll.poll(&mut events, None).map_or_else(
            |error| error.kind() == io::ErrorKind::Interrupted,
            |()| true,
        ) {
            for socket in events.iter().map(|event| event.token().0 as RawFd) {
                let Some(early) = locked(&self.watched).get(&socket).cloned() else {
                    continue;
                };
                let mut early = locked(&early);
                // A reset found here is found again by the owner, as the end of the stream.
                if let Some(Ok(read @ socket::Received { len: 1.., .. })) =
                    (early.reads_left > 0).then(|| socket::receive(socket, &mut buffer))
                {
                    early.reads_left -= 1;
                    early.pieces.push_back(Piece {
                        bytes: buffer[..read.len].into(),
                        stamp_ns: read.stamp_ns,
                        read_at: clock::now(),
                    });
                    early.owner.take().into_iter().for_each(Waker::wake);
                }
            }
        }
    }
}

/// The lookout's watch on one socket. It must be dropped before the socket is closed.
pub struct Watch {
    socket: RawFd,
    early_reader: &'static EarlyReader,
    early: Arc<Mutex<Early>>,
}

impl Watch {
    pub fn begin(socket: &impl AsRawFd) -> Option<Self> {
        let (socket, early_reader) = (socket.as_raw_fd(), LOOKOUT.as_deref().ok()?);
        let early = Arc::new(Mutex::new(Early {
            pieces: VecDeque::new(),
            owner: None,
            reads_left: MAX_READS,
        }));
        locked(&early_reader.watched).insert(socket, early.clone());
        let watch = Self {
            socket,
            early_reader,
            early,
        };
        early_reader
            .registry
            .register(
                &mut SourceFd(&socket),
                Token(socket as usize),
                Interest::READABLE,
            )
            .ok()?;
        Some(watch)
    }

    pub fn early(&self) -> Arc<Mutex<Early>> {
        self.early.clone()
    }

    /// Stops the lookout reading. True once nothing that it read is left.
    pub fn stand_down(&self) -> bool {
        let mut early = locked(&self.early);
        early.reads_left = 0;
        early.pieces.is_empty()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stand_down();
        let _ = self
            .early_reader
            .registry
            .deregister(&mut SourceFd(&self.socket));
        locked(&self.early_reader.watched).remove(&self.socket);
    }
}
