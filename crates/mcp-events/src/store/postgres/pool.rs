//! A pool of connections to the database, with a timeout on every wait.
//!
//! When the network goes silent, a statement would wait for ever. So a statement that times out has its connection
//! closed. Otherwise the pool would run out of connections.
//!
//! Before each statement, the pool asks the database for the current epoch. That shows that the connection works, and
//! that it still leads to the history which this node knows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::dial::{Connection, Dialer};
use super::head::Head;
use super::rows;
use super::statement::{Statement, query};
use crate::store::{Result, StoreError};
use crate::task::to_completion;

/// How long to wait for a free connection, for the epoch, or for a connection to close.
const WAIT: Duration = Duration::from_secs(2);
/// How long a statement may take. A database that has gone silent then gives an error, like one that refuses.
const STATEMENT_LIMIT: Duration = Duration::from_secs(10);
/// How long a connection is reused. Reconnecting follows a change of address, and keeps down the memory that the
/// database holds for each connection.
const LIFETIME: Duration = Duration::from_secs(30 * 60);

/// A pool of connections. Clones share the same connections.
#[derive(Clone)]
pub(super) struct Pool {
    dialer: Dialer,
    head: Head,
    places: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Open>>>,
}

struct Open {
    connection: Connection,
    since: Instant,
}

impl Pool {
    pub(super) fn new(dialer: Dialer, head: Head, size: usize) -> Self {
        Self {
            dialer,
            head,
            places: Arc::new(Semaphore::new(size)),
            idle: Arc::default(),
        }
    }

    /// Runs a statement and returns all of its rows.
    ///
    /// The future is safe to cancel. A statement that already has its place in the pool then runs to its end, so that
    /// its connection is not lost.
    pub(super) async fn all(&self, statement: Statement) -> Result<Vec<Row>> {
        self.head.known()?;
        let place = timeout(WAIT, self.places.clone().acquire_owned()).await;
        let place =
            place.map_err(|_| StoreError("every connection to the database is busy".into()))?;
        let place = place.map_err(|_| StoreError::closed())?;
        let pool = self.clone();
        to_completion(async move {
            let _place = place;
            pool.run_in_place(statement).await
        })
        .await
    }

    pub(super) async fn optional(&self, statement: Statement) -> Result<Option<Row>> {
        Ok(self.all(statement).await?.pop())
    }

    pub(super) async fn one(&self, statement: Statement) -> Result<Row> {
        self.optional(statement).await?.ok_or_else(rows::missing)
    }

    pub(super) async fn run(&self, statement: Statement) -> Result<()> {
        self.all(statement).await.map(drop)
    }

    pub(super) async fn close(&self) {
        self.places.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        let goodbyes = async {
            for open in idle {
                open.connection.close().await;
            }
        };
        timeout(WAIT, goodbyes).await.unwrap_or_default();
    }

    async fn run_in_place(&self, statement: Statement) -> Result<Vec<Row>> {
        let mut open = self.take().await?;
        let outcome = timeout(STATEMENT_LIMIT, open.connection.all(statement)).await;
        let was_answered = match &outcome {
            Ok(Ok(_)) => true,
            // A server that has become read-only is no longer the primary, so the next connection must look for that.
            Ok(Err(error)) => error
                .code()
                .is_some_and(|code| *code != SqlState::READ_ONLY_SQL_TRANSACTION),
            Err(_) => false,
        };
        if !was_answered {
            self.forget_idle();
        } else if open.since.elapsed() < LIFETIME && !self.places.is_closed() {
            self.idle.lock().push(open);
        } else {
            drop(timeout(WAIT, open.connection.close()).await);
        }
        Ok(outcome.map_err(|_| silent())??)
    }

    async fn take(&self) -> Result<Open> {
        let idle = self.idle.lock().pop();
        if let Some(mut open) = idle {
            if self.check_epoch(&mut open.connection).await.is_ok() {
                return Ok(open);
            }
            self.forget_idle();
        }
        self.head.known()?;
        let mut connection = self.dialer.connect().await.map_err(StoreError)?;
        self.check_epoch(&mut connection).await?;
        Ok(Open {
            connection,
            since: Instant::now(),
        })
    }

    async fn check_epoch(&self, connection: &mut Connection) -> Result<()> {
        let rows = timeout(
            WAIT,
            connection.all(query("SELECT mcp_events.current_epoch()")),
        )
        .await;
        let row = rows
            .map_err(|_| silent())??
            .pop()
            .ok_or_else(rows::missing)?;
        self.head
            .go_on_if(row.try_get::<_, Option<i64>>(0)? == Some(self.head.epoch))
    }

    /// Drops the idle connections, because whatever broke one connection has most likely broken them all.
    fn forget_idle(&self) {
        self.idle.lock().clear();
    }
}

fn silent() -> StoreError {
    StoreError("the database did not answer".into())
}
