//! Idle connections to one server.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;

use super::connection::Connection;
use super::connector::Connector;
use super::dial;
use crate::request_error::RequestError;

/// More at once could overflow a server's listen queue, and a dropped SYN costs a second.
const MAX_OPENING: usize = 64;

pub struct ConnectionPool {
    pub connector: Arc<Connector>,
    idle: Mutex<Vec<Connection>>,
}

impl ConnectionPool {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self {
            connector,
            idle: Mutex::default(),
        }
    }

    /// Takes the newest idle connection, so that no more stay open than the load needs, or else
    /// opens one.
    pub async fn take(&self) -> Result<Connection, RequestError> {
        while let Some(mut connection) = self.pop() {
            if connection.is_usable() {
                return Ok(connection);
            }
        }
        self.open().await
    }

    fn pop(&self) -> Option<Connection> {
        self.idle.lock().pop()
    }

    pub async fn open(&self) -> Result<Connection, RequestError> {
        // Boxed, since the handshake's state is large and would otherwise be part of every
        // request's future.
        Box::pin(dial::open(&self.connector)).await
    }

    pub fn put(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// Opens connections ahead of their use. A failure is left for the request that needs one to
    /// meet and record.
    pub async fn fill(&self, count: usize) {
        let mut opening = futures::stream::iter(0..count)
            .map(|_| self.open())
            .buffer_unordered(MAX_OPENING);
        while let Some(Ok(connection)) = opening.next().await {
            self.put(connection);
        }
    }
}
