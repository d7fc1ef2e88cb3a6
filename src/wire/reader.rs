//! The thread that reads replies. It owns each socket from the write of a request to the end of its
//! reply.
//!
//! It does nothing else, so connecting, building requests and saving records cannot delay a read.
//! And it wakes no task for an event: it reads the socket and calls the reply's handler itself.
//!
//! It keeps its sockets in two sets. A socket is in the *early* set until its reply's first output,
//! and in the *bulk* set after that. With thousands of streams, one round of the bulk set can take
//! as long as the server takes over a token. A first token that waited for its turn would then
//! share a read, and so a stamp, with the second. So the reader looks at the early set every few
//! dozen reads, and watches it during its pauses.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::clock::{self, Micros};
use super::connection::{Connection, broken};
use super::exchange::{Exchange, ResponseSink};
use super::read_batching::{PAUSE, ReadBatching};
use super::reader_lag::Wait;
use crate::prefetch::prefetch;
use crate::request_error::RequestError;

/// The reader wakes this often even with nothing to read, to notice new streams, cancellation and
/// its own absence.
const TICK: Micros = 10_000;
const READS_BETWEEN_EARLY_CHECKS: usize = 64;
/// More than a thread ever has streams, so that one wait reports every socket that is ready.
const MAX_EVENTS: usize = 1 << 18;
/// The early set is itself a member of the bulk set, under this token. Any other token is a
/// socket's descriptor.
const EARLY_SET: Token = Token(usize::MAX);

/// Takes a reply on the reader's thread.
pub trait ReplyHandler: ResponseSink + Send + 'static {
    /// Starts loading the memory that the handler points to, and will need for an event.
    fn prefetch(&self);
    /// Called once all of a read has been given to the sink.
    fn after_read(&mut self, read: LastRead);
    fn has_output(&self) -> bool;
    /// When to stop waiting, given what has come so far.
    fn deadline(&self) -> Micros;
}

/// How far the stamp of the last read can be trusted.
pub struct LastRead<'a> {
    connection: &'a mut Connection,
    unattended: Micros,
}

impl LastRead<'_> {
    pub fn is_stamped_by_kernel(&self) -> bool {
        self.connection.is_stamped_by_kernel()
    }

    /// How much earlier than its stamp the start of the read may have arrived. This can cost a
    /// system call.
    pub fn max_stamp_error(self) -> Micros {
        self.connection.max_stamp_error(self.unattended)
    }
}

pub enum Ending {
    Complete,
    Failed(RequestError),
    /// The handler's deadline passed.
    TimedOut,
    Cancelled,
}

/// An exchange that the reader has given back.
pub struct Finished<H> {
    pub exchange: Exchange,
    pub handler: H,
    pub ending: Ending,
    /// The earliest time at which the ending may have happened, allowing for the reader's own lag.
    pub not_before: Micros,
}

#[derive(Clone, Copy, PartialEq)]
enum ReadOutcome {
    /// All that was waiting has been read.
    Drained,
    /// The buffer was filled, so more may be waiting.
    Full,
    /// What came had missed the handler's deadline.
    Late,
}

#[derive(Clone, Copy, PartialEq)]
enum SocketSet {
    Early,
    Bulk,
}

struct Stream<H> {
    exchange: Exchange,
    handler: H,
    set: SocketSet,
    /// Its entry in `deadlines`. The handler's own deadline moves later at every event, and this
    /// follows only when it is reached.
    queued_deadline: Micros,
    /// The time between the write and the reader's first sight of the socket. Nobody attended to
    /// the socket then, so it widens the stamp error of the first read.
    handover: Micros,
    cancel: CancellationToken,
    finished: oneshot::Sender<Box<Finished<H>>>,
}

/// What the sending threads share with the reader's.
struct Inbox<H> {
    early_set: Registry,
    new_streams: Mutex<Vec<Box<Stream<H>>>>,
    has_cancellations: AtomicBool,
}

/// A handle to a reader. Its thread ends when the last handle is dropped.
pub struct Reader<H>(Arc<Inbox<H>>);

impl<H> Clone for Reader<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: ReplyHandler> Reader<H> {
    pub fn start() -> io::Result<Self> {
        let early = Poll::new()?;
        let bulk = Poll::new()?;
        bulk.registry().register(
            &mut SourceFd(&early.as_raw_fd()),
            EARLY_SET,
            Interest::READABLE,
        )?;
        let inbox = Arc::new(Inbox {
            early_set: early.registry().try_clone()?,
            new_streams: Mutex::default(),
            has_cancellations: AtomicBool::new(false),
        });
        let streams = Streams {
            inbox: inbox.clone(),
            bulk_set: bulk.registry().try_clone()?,
            by_descriptor: Vec::new(),
            deadlines: BTreeSet::new(),
            buffer: vec![0; 64 * 1024].into(),
            batching: ReadBatching::default(),
        };
        let event_loop = EventLoop {
            streams,
            early,
            early_events: Events::with_capacity(MAX_EVENTS),
            early_checked: 0,
        };
        std::thread::Builder::new()
            .name("reader".into())
            .spawn(move || event_loop.run(bulk))?;
        Ok(Self(inbox))
    }

    /// Hands over an exchange whose request has been written, and gets it back when its reply has
    /// ended.
    ///
    /// This is not an `async fn`, whose future would keep room for its large arguments for as long
    /// as the reply lasts.
    pub fn receive(
        &self,
        exchange: Exchange,
        handler: H,
        cancel: &CancellationToken,
    ) -> impl Future<Output = Box<Finished<H>>> {
        let mut finished = self.hand_over(exchange, handler, cancel.clone());
        async move {
            let finished = match cancel.run_until_cancelled(&mut finished).await {
                Some(finished) => finished,
                None => {
                    self.0.has_cancellations.store(true, Relaxed);
                    finished.await
                }
            };
            finished.expect("the reader gives back every stream")
        }
    }

    fn hand_over(
        &self,
        exchange: Exchange,
        handler: H,
        cancel: CancellationToken,
    ) -> oneshot::Receiver<Box<Finished<H>>> {
        let (finished, receiver) = oneshot::channel();
        let mut stream = Box::new(Stream {
            queued_deadline: handler.deadline(),
            exchange,
            handler,
            set: SocketSet::Early,
            handover: 0,
            cancel,
            finished,
        });
        // The lock is held while the socket is registered, so the reader cannot see its event and
        // miss its stream.
        let mut new_streams = self.0.new_streams.lock();
        let registered = stream.register(&self.0.early_set);
        let now = clock::now();
        stream.handover = now - stream.exchange.started;
        match registered {
            Ok(()) => new_streams.push(stream),
            Err(error) => stream.give_back(Ending::Failed(broken(error)), now),
        }
        receiver
    }
}

impl<H: ReplyHandler> Stream<H> {
    fn descriptor(&self) -> RawFd {
        self.exchange.connection.descriptor()
    }

    fn interest(&self) -> Interest {
        if self.exchange.connection.has_unsent() {
            Interest::READABLE | Interest::WRITABLE
        } else {
            Interest::READABLE
        }
    }

    fn register(&self, set: &Registry) -> io::Result<()> {
        let socket = self.descriptor();
        set.register(
            &mut SourceFd(&socket),
            Token(socket as usize),
            self.interest(),
        )
    }

    /// Sockets are reported only when something new arrives. This has one reported again if it is
    /// still ready.
    fn rearm(&self, set: &Registry) -> io::Result<()> {
        let socket = self.descriptor();
        set.reregister(
            &mut SourceFd(&socket),
            Token(socket as usize),
            self.interest(),
        )
    }

    fn deregister(&self, set: &Registry) -> io::Result<()> {
        set.deregister(&mut SourceFd(&self.descriptor()))
    }

    fn read(
        &mut self,
        buffer: &mut [u8],
        unattended_since: Micros,
    ) -> Result<ReadOutcome, RequestError> {
        self.handler.prefetch();
        let capacity = buffer.len();
        let connection = &mut self.exchange.connection;
        connection.flush();
        let Some(bytes) = connection.receive(buffer)? else {
            return Ok(ReadOutcome::Drained);
        };
        let backlog = connection
            .last_read
            .read_at
            .saturating_sub(unattended_since);
        let unattended = backlog + std::mem::take(&mut self.handover);
        // The handler must not see late bytes, since they would move its deadline.
        if connection.arrived_after(self.handler.deadline(), unattended) {
            return Ok(ReadOutcome::Late);
        }
        let taken = self.exchange.take(bytes, &mut self.handler);
        self.handler.after_read(LastRead {
            connection: &mut self.exchange.connection,
            unattended,
        });
        taken?;
        Ok(if bytes.len() == capacity {
            ReadOutcome::Full
        } else {
            ReadOutcome::Drained
        })
    }

    fn give_back(self, ending: Ending, not_before: Micros) {
        let _ = self.finished.send(Box::new(Finished {
            exchange: self.exchange,
            handler: self.handler,
            ending,
            not_before,
        }));
    }
}

/// The streams that the reader owns.
struct Streams<H> {
    inbox: Arc<Inbox<H>>,
    bulk_set: Registry,
    by_descriptor: Vec<Option<Box<Stream<H>>>>,
    deadlines: BTreeSet<(Micros, RawFd)>,
    buffer: Box<[u8]>,
    batching: ReadBatching,
}

impl<H: ReplyHandler> Streams<H> {
    fn adopt_new(&mut self) {
        let new_streams = std::mem::take(&mut *self.inbox.new_streams.lock());
        for stream in new_streams {
            self.deadlines
                .insert((stream.queued_deadline, stream.descriptor()));
            self.put(stream);
        }
    }

    fn put(&mut self, stream: Box<Stream<H>>) {
        let index = stream.descriptor() as usize;
        if index >= self.by_descriptor.len() {
            self.by_descriptor.resize_with(index + 1, || None);
        }
        self.by_descriptor[index] = Some(stream);
    }

    fn take(&mut self, index: usize) -> Option<Box<Stream<H>>> {
        self.by_descriptor.get_mut(index)?.take()
    }

    fn prefetch(&self, event: &Event) {
        if let Some(Some(stream)) = self.by_descriptor.get(event.token().0) {
            prefetch::<Stream<H>>(stream);
        }
    }

    fn registry(&self, set: SocketSet) -> &Registry {
        match set {
            SocketSet::Early => &self.inbox.early_set,
            SocketSet::Bulk => &self.bulk_set,
        }
    }

    fn serve(&mut self, event: &Event, unattended_since: Micros) {
        let Some(mut stream) = self.take(event.token().0) else {
            return;
        };
        match self.advance(&mut stream, event, unattended_since) {
            Ok(None) => self.put(stream),
            Ok(Some(ending)) => self.finish(*stream, ending, unattended_since),
            Err(error) => self.finish(*stream, Ending::Failed(error), unattended_since),
        }
    }

    /// Reads a stream once, so that one that never stops cannot starve the others. Returns its
    /// ending, if it has ended.
    fn advance(
        &mut self,
        stream: &mut Stream<H>,
        event: &Event,
        unattended_since: Micros,
    ) -> Result<Option<Ending>, RequestError> {
        let outcome = stream.read(&mut self.buffer, unattended_since)?;
        if outcome == ReadOutcome::Late {
            return Ok(Some(Ending::TimedOut));
        }
        let read = stream.exchange.connection.last_read;
        if stream.exchange.has_ended() {
            if stream.set == SocketSet::Bulk {
                self.batching
                    .note_reply(stream.exchange.started, read.read_at);
            }
            return Ok(Some(Ending::Complete));
        }

        let deadline = stream.handler.deadline();
        if deadline < stream.queued_deadline {
            self.requeue(stream, deadline);
        }

        if stream.set == SocketSet::Bulk {
            self.batching.note_read(read);
        }
        if stream.set == SocketSet::Early && stream.handler.has_output() {
            stream.deregister(&self.inbox.early_set).map_err(broken)?;
            stream.set = SocketSet::Bulk;
            stream.register(&self.bulk_set).map_err(broken)?;
        } else if outcome == ReadOutcome::Full || event.is_read_closed() {
            // More bytes, or the end of the stream, lie behind those that were read.
            stream.rearm(self.registry(stream.set)).map_err(broken)?;
        }
        Ok(None)
    }

    fn first_deadline(&self) -> Micros {
        self.deadlines
            .first()
            .map_or(Micros::MAX, |&(deadline, _)| deadline)
    }

    fn requeue(&mut self, stream: &mut Stream<H>, deadline: Micros) {
        self.deadlines
            .remove(&(stream.queued_deadline, stream.descriptor()));
        stream.queued_deadline = deadline;
        self.deadlines.insert((deadline, stream.descriptor()));
    }

    fn finish(&mut self, stream: Stream<H>, ending: Ending, not_before: Micros) {
        self.deadlines
            .remove(&(stream.queued_deadline, stream.descriptor()));
        let _ = stream.deregister(self.registry(stream.set));
        stream.give_back(ending, not_before);
    }

    /// Ends the streams whose deadlines had passed by `time`. All that had arrived by then must
    /// have been read.
    fn end_overdue(&mut self, time: Micros) {
        while let Some(&(queued_deadline, socket)) = self.deadlines.first()
            && queued_deadline < time
        {
            let mut stream = self
                .take(socket as usize)
                .expect("every deadline has its stream");
            let deadline = stream.handler.deadline();
            if deadline < time {
                self.finish(*stream, Ending::TimedOut, deadline);
            } else {
                self.requeue(&mut stream, deadline);
                self.put(stream);
            }
        }
    }

    fn end_cancelled(&mut self, time: Micros) {
        for index in 0..self.by_descriptor.len() {
            if let Some(stream) =
                self.by_descriptor[index].take_if(|stream| stream.cancel.is_cancelled())
            {
                self.finish(*stream, Ending::Cancelled, time);
            }
        }
    }
}

struct EventLoop<H> {
    streams: Streams<H>,
    early: Poll,
    early_events: Events,
    /// When the early set was last looked at.
    early_checked: Micros,
}

impl<H: ReplyHandler> EventLoop<H> {
    fn run(mut self, mut bulk: Poll) {
        let mut events = Events::with_capacity(MAX_EVENTS);
        let mut previous = Wait::default();
        let mut next_tick = 0;
        while Arc::strong_count(&self.streams.inbox) > 1 {
            let due = next_tick.min(self.streams.first_deadline());
            let wait = wait_for(&mut bulk, &mut events, due);
            let unattended_since = wait.unattended_since(previous);
            previous = wait;
            let reads = self.serve_round(&events, unattended_since);
            if wait.ended >= due {
                next_tick = wait.ended + TICK;
                self.tick(unattended_since);
            }
            if self
                .streams
                .batching
                .should_pause(reads, wait.ended - wait.began, wait.ended)
            {
                self.serve_early(PAUSE, unattended_since);
            }
        }
    }

    /// Returns how many of the bulk set's sockets it read.
    fn serve_round(&mut self, events: &Events, unattended_since: Micros) -> usize {
        let mut reads = 0;
        let mut events = events.iter().peekable();
        while let Some(event) = events.next() {
            if let Some(next) = events.peek() {
                self.streams.prefetch(next);
            }
            if event.token() == EARLY_SET {
                self.serve_early(0, unattended_since);
                continue;
            }
            self.streams.serve(event, unattended_since);
            reads += 1;
            if reads % READS_BETWEEN_EARLY_CHECKS == 0 {
                self.serve_early(0, unattended_since);
            }
        }
        reads
    }

    /// Reads the early set's sockets, after waiting up to `timeout` for one to be ready.
    fn serve_early(&mut self, timeout: Micros, round_unattended_since: Micros) {
        let wait = wait_for(
            &mut self.early,
            &mut self.early_events,
            clock::now() + timeout,
        );
        let previous = Wait {
            ended: self.early_checked.max(round_unattended_since),
            ..Wait::default()
        };
        let unattended_since = wait.unattended_since(previous);
        self.early_checked = wait.ended;
        if self.early_events.is_empty() {
            return;
        }
        self.streams.adopt_new();
        for event in &self.early_events {
            self.streams.serve(event, unattended_since);
        }
    }

    /// All that arrived before `unattended_since` has been read, so a deadline before then that
    /// still stands has been missed.
    fn tick(&mut self, unattended_since: Micros) {
        // The flag is taken first: a stream that is cancelled is in the inbox before it raises the
        // flag.
        let has_cancellations = self.streams.inbox.has_cancellations.swap(false, Relaxed);
        self.streams.adopt_new();
        if has_cancellations {
            self.streams.end_cancelled(unattended_since);
        }
        self.streams.end_overdue(unattended_since);
    }
}

/// Waits until some socket of a set is ready, or until `due`.
fn wait_for(set: &mut Poll, events: &mut Events, due: Micros) -> Wait {
    let began = clock::now();
    let due = due.max(began);
    // The only error is an interruption by a signal, and the rest of the wait is then still to do.
    while let Err(error) = set.poll(
        events,
        Some(Duration::from_micros(due.saturating_sub(clock::now()))),
    ) {
        assert_eq!(
            error.kind(),
            io::ErrorKind::Interrupted,
            "cannot wait for sockets: {error}"
        );
    }
    Wait {
        began,
        due,
        ended: clock::now(),
    }
}
