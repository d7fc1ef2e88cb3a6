//! Timed connections and SSE framing. Nothing here knows about language models.

pub mod clock;
mod connection;
pub mod doze;
mod exchange;
mod link;
mod lookout;
mod socket;
pub mod sse;

pub use connection::{Connection, Pool};
pub use exchange::{Exchange, Reader, Step};
pub use link::{Link, LinkSettings, parse_url};
