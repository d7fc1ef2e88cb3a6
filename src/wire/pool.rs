//! Idle connections to one server.
//!
//! A small server gives each open connection one of its few threads. An idle connection of ours
//! would make a measured request wait for one, so the pool keeps none that the load will not use.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;

use super::connection::{Connection, IdleState};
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
        let habits = &self.connector.habits;
        while let Some(mut connection) = self.pop() {
            match connection.idle_state() {
                IdleState::Usable => return Ok(connection),
                IdleState::Closed if connection.is_reused => habits.note_closed_after_reply(),
                IdleState::Closed | IdleState::TooOld => {}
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
        let connection = Box::pin(dial::open(&self.connector)).await?;
        self.connector.habits.note_opened_in(connection.opened_in);
        Ok(connection)
    }

    /// Takes back a connection whose reply has ended.
    pub fn put(&self, connection: Connection) {
        if self.connector.habits.keeps_alive() {
            self.idle.lock().push(connection);
        }
    }

    /// For a slot that will send no more.
    pub fn close_one(&self) {
        drop(self.pop());
    }

    /// Replaces the idle connections with `count` new ones. A failure is left for the request that
    /// needs one to meet and record.
    pub async fn fill(&self, count: usize) {
        self.idle.lock().clear();
        let mut opening = futures::stream::iter(0..count)
            .map(|_| self.open())
            .buffer_unordered(MAX_OPENING);
        while let Some(Ok(connection)) = opening.next().await {
            self.idle.lock().push(connection);
        }
    }
}
