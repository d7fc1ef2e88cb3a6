//! One HTTP/1.1 request and its reply, over a timed connection.
//!
//! The protocol is ureq-proto's, which does no I/O. That keeps every byte of a reply with the arrival
//! time of the read that brought it, and needs no buffer or task for each connection.

use std::cell::RefCell;
use std::task::{Context, Poll, ready};

use reqwest::Url;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
use ureq_proto::http::{HeaderValue, Request, Response, header};

use super::clock::Micros;
use super::connection::Connection;
use super::connector::Connector;
use crate::request_error::{RequestError, RequestErrorKind};

const MAX_HEAD: usize = 256 * 1024;

thread_local! {
    static BODY: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 * 1024].into());
}

/// Takes a reply as it arrives.
pub trait Reader {
    fn head(&mut self, head: &Response<()>) -> Result<(), RequestError>;
    fn body(&mut self, bytes: &[u8], at: Micros) -> Result<(), RequestError>;
}

#[derive(PartialEq)]
pub enum Step {
    More,
    Ended,
}

enum Stage {
    Head(Call<RecvResponse>),
    Body(Call<RecvBody>),
    Ended { reusable: bool },
}

pub struct Exchange {
    pub connection: Connection,
    /// When the request was written to the socket.
    pub started: Micros,
    /// Whether any byte of a reply has come.
    pub answered: bool,
    stage: Stage,
    /// The start of a head or of a chunk's size, whose rest has not come.
    unparsed: Vec<u8>,
}

impl Exchange {
    /// Posts JSON. All the work of making the message is done before the clock starts.
    pub fn post(
        mut connection: Connection,
        link: &Connector,
        url: &Url,
        body: &[u8],
    ) -> Result<Self, RequestError> {
        let unsendable = |error: &dyn std::fmt::Display| {
            RequestErrorKind::Connect.with_message(format!("cannot form the request: {error}"))
        };
        let mut request = Request::post(url.as_str())
            .body(())
            .map_err(|error| unsendable(&error))?;
        let headers = request.headers_mut();
        headers.clone_from(&link.headers);
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let proxy = link.proxy.as_ref().filter(|_| url.scheme() == "http");
        headers.extend(
            proxy
                .and_then(|proxy| proxy.authorization.clone())
                .map(|value| (header::PROXY_AUTHORIZATION, value)),
        );
        let (call, message) =
            serialize(request, proxy.is_some(), body).map_err(|error| unsendable(&error))?;
        let call =
            call.ok_or_else(|| unsendable(&"its headers are too long, or include `expect`"))?;
        let started = connection.send(message);
        Ok(Self {
            connection,
            started,
            answered: false,
            stage: Stage::Head(call),
            unparsed: Vec::new(),
        })
    }

    /// Waits for one read, and gives what it held to `reader`.
    pub fn poll(
        &mut self,
        context: &mut Context,
        reader: &mut impl Reader,
    ) -> Poll<Result<Step, RequestError>> {
        let Self {
            connection,
            answered,
            stage,
            unparsed,
            ..
        } = self;
        let open = ready!(connection.poll_read(context, &mut |bytes, at| {
            *answered = true;
            if unparsed.is_empty() {
                let used = stage.parse(bytes, at, reader)?;
                unparsed.extend_from_slice(&bytes[used..]);
            } else {
                unparsed.extend_from_slice(bytes);
                let used = stage.parse(unparsed, at, reader)?;
                unparsed.drain(..used);
            }
            if unparsed.len() > MAX_HEAD {
                Err(RequestErrorKind::TooLarge.with_message("the reply's headers do not end"))
            } else {
                Ok(())
            }
        }))?;
        Poll::Ready(match stage {
            Stage::Ended { .. } => Ok(Step::Ended),
            _ if open => Ok(Step::More),
            Stage::Body(call) if call.can_proceed() => Ok(Step::Ended),
            Stage::Body(_) => Err(RequestErrorKind::Disconnected
                .with_message("the server closed the connection in the middle of its reply")),
            Stage::Head(_) => Err(RequestErrorKind::Disconnected
                .with_message("the server closed the connection without replying")),
        })
    }

    /// The connection, if it can carry another request.
    pub fn release(mut self) -> Option<Connection> {
        self.connection.reused = true;
        (matches!(self.stage, Stage::Ended { reusable: true })
            && self.unparsed.is_empty()
            && self.connection.stand_down())
        .then_some(self.connection)
    }
}

type Serialized = (Option<Call<RecvResponse>>, Vec<u8>);

fn serialize(
    request: Request<()>,
    for_proxy: bool,
    body: &[u8],
) -> Result<Serialized, ureq_proto::Error> {
    let mut call = Call::new(request)?;
    call.absolute_form(for_proxy);
    let mut call = call.proceed();
    let message =
        BODY.with_borrow_mut(|head| call.write(head).map(|len| [&head[..len], body].concat()))?;
    let Some(SendRequestResult::SendBody(mut call)) = call.proceed()? else {
        return Ok((None, message));
    };
    call.consume_direct_write(body.len())?;
    Ok((call.proceed(), message))
}

impl Stage {
    /// Returns how many of `bytes` it used.
    fn parse(
        &mut self,
        bytes: &[u8],
        at: Micros,
        reader: &mut impl Reader,
    ) -> Result<usize, RequestError> {
        let malformed = |error| {
            RequestErrorKind::Malformed
                .with_message(format!("the reply is not valid HTTP: {error}"))
        };
        let mut used = 0;
        while used < bytes.len() {
            let (len, complete) = match self {
                Self::Head(call) => {
                    let (len, head) = call
                        .try_response(&bytes[used..], false)
                        .map_err(malformed)?;
                    head.as_ref().map(|head| reader.head(head)).transpose()?;
                    (len, head.is_some())
                }
                Self::Body(call) => BODY.with_borrow_mut(|body| {
                    let (len, made) = call.read(&bytes[used..], body).map_err(malformed)?;
                    reader.body(&body[..made], at)?;
                    Ok((
                        len,
                        call.can_proceed()
                            && call.body_mode() != ureq_proto::BodyMode::CloseDelimited,
                    ))
                })?,
                Self::Ended { .. } => break,
            };
            used += len;
            if complete {
                *self = std::mem::replace(self, Self::Ended { reusable: false }).next();
            } else if len == 0 {
                break;
            }
        }
        Ok(used)
    }

    fn next(self) -> Self {
        let reusable = match self {
            Self::Head(call) => match call.proceed() {
                Some(RecvResponseResult::RecvBody(call)) => return Self::Body(call),
                _ => false,
            },
            Self::Body(call) => {
                matches!(call.proceed(), Some(RecvBodyResult::Cleanup(call)) if !call.must_close_connection())
            }
            Self::Ended { reusable } => reusable,
        };
        Self::Ended { reusable }
    }
}
