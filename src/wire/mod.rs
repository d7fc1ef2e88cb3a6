//! Timed connections and SSE framing. Nothing here knows about language models.

pub mod clock;
mod connection;
mod exchange;
mod link;
mod socket;
pub mod sse;

pub use connection::{Connection, Pool};
pub use exchange::{Exchange, Reader, Step};
pub use link::{Link, LinkSettings, parse_url};
