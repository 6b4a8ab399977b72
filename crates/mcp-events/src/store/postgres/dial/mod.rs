//! Connecting to the database that a store's URL names. Each setting either means what it means to libpq, or is
//! refused.

pub(super) mod settings;
mod tls;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use self::settings::Settings;
use self::tls::Security;
use super::rows::describe;
use super::statement::Statement;
use crate::store::OpenError;

/// The time allowed for each host, unless the URL has `connect_timeout`. It is short because a request may be waiting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time allowed for the first connection, since a database that scales to zero may have to wake first.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects to whichever of the URL's hosts is the primary. Clones share what they have learnt.
#[derive(Clone)]
pub(super) struct Dialer {
    hosts: Arc<[Config]>,
    tls: MakeRustlsConnect,
    /// The index of the host that was the primary last time, and so is tried first.
    primary: Arc<AtomicUsize>,
}

/// A connection to the database. Dropping it closes the socket, even while a statement waits for an answer.
pub(super) struct Connection {
    pub(super) client: Client,
    /// Prepared statements, by their SQL. The cache needs no bound, since the code has only so many statements.
    prepared: HashMap<Cow<'static, str>, tokio_postgres::Statement>,
    driver: AbortOnDropHandle<()>,
}

impl Dialer {
    /// Reads the URL and makes a first connection. It tries each way of securing the connection that the URL allows,
    /// and the dialer keeps the first way that works.
    pub(super) async fn start(url: &str) -> Result<(Self, Connection), OpenError> {
        let wrong = |problem| {
            let problem = settings::without_password(url, problem);
            OpenError::Settings(format!("the store's URL {problem}"))
        };
        let settings = Settings::read(url, |name| std::env::var(name).ok()).map_err(wrong)?;
        let mut causes = Vec::new();
        for security in Security::choices(&settings).map_err(wrong)? {
            let dialer = Self::new(&settings, &security).map_err(wrong)?;
            match dialer.connect_within(FIRST_CONNECT_TIMEOUT).await {
                Ok(connection) => return Ok((dialer, connection)),
                Err(cause) => causes.push(format!("{cause}{}", security.note)),
            }
        }
        Err(OpenError::Unavailable(causes.join("; and ")))
    }

    /// Opens another connection. The future is safe to cancel.
    pub(super) async fn connect(&self) -> Result<Connection, String> {
        self.connect_within(Duration::ZERO).await
    }

    fn new(settings: &Settings, security: &Security) -> Result<Self, String> {
        let host = |settings: Settings| {
            let mut config = settings.driver_config()?;
            // libpq uses no TLS on a Unix socket, whatever the mode.
            let is_local =
                settings.get("hostaddr").is_none() && !matches!(config.get_hosts(), [Host::Tcp(_)]);
            let mode = if is_local {
                SslMode::Disable
            } else {
                security.mode
            };
            config.ssl_mode(mode).channel_binding(security.binding);
            Ok(config)
        };
        Ok(Self {
            hosts: settings
                .for_each_host()?
                .into_iter()
                .map(host)
                .collect::<Result<_, String>>()?,
            tls: MakeRustlsConnect::new(security.client_config(settings)?),
            primary: Arc::default(),
        })
    }

    /// Tries each host in turn, for at least `patience` each. The driver could do that too, but it would wait for ever
    /// at a host that accepts the connection and then says nothing.
    async fn connect_within(&self, patience: Duration) -> Result<Connection, String> {
        let (first, mut causes) = (self.primary.load(Ordering::Relaxed), Vec::new());
        for index in (first..self.hosts.len()).chain(0..first) {
            match self.connect_to(&self.hosts[index], patience).await {
                Ok(connection) => {
                    self.primary.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(cause) if self.hosts.len() == 1 => return Err(cause),
                Err(cause) => causes.push(format!("host {}: {cause}", index + 1)),
            }
        }
        Err(causes.join("; "))
    }

    async fn connect_to(&self, host: &Config, patience: Duration) -> Result<Connection, String> {
        let patience = patience.max(*host.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
        let connected = timeout(patience, host.connect(self.tls.clone())).await;
        let connected = connected.map_err(|_| "the database did not answer")?;
        let (client, driver) = connected.map_err(|error| describe(&error))?;
        let driver = tokio::spawn(async move {
            // Log the real cause here. The connection's statements fail too, but say only that it has closed.
            if let Err(error) = driver.await {
                tracing::debug!("a connection to the database broke: {}", describe(&error));
            }
        });
        Ok(Connection {
            client,
            prepared: HashMap::new(),
            driver: AbortOnDropHandle::new(driver),
        })
    }
}

impl Connection {
    pub(super) async fn all(
        &mut self,
        statement: Statement,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let Statement { sql, types, values } = statement;
        let prepared = match self.prepared.get(&sql) {
            Some(prepared) => prepared.clone(),
            None => {
                let prepared = self.client.prepare_typed(&sql, &types).await?;
                self.prepared.insert(sql, prepared.clone());
                prepared
            }
        };
        let rows = self.client.query_raw(&prepared, values).await?;
        futures_util::TryStreamExt::try_collect(rows).await
    }

    /// Closes the connection cleanly, so that the database does not log a lost connection.
    pub(super) async fn close(self) {
        drop(self.client);
        drop(self.driver.await);
    }
}
