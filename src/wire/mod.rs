//! Timed connections and SSE framing. Nothing here knows about language models.

pub mod clock;
mod connection;
mod connector;
mod early_reader;
mod exchange;
pub mod read_batching;
mod socket;
pub mod sse;
mod tls;

pub use connection::{Connection, Pool};
pub use connector::{Connector, ConnectorSettings};
pub use exchange::{Exchange, Reader, Step};
