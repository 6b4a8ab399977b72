//! Connecting to the database that a store's URL names. Each setting either means what it means to libpq, or is
//! refused.

pub(super) mod settings;
mod tls;

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::timeout;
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

#[derive(Clone)]
pub(super) struct Dialer {
    config: Config,
    tls: MakeRustlsConnect,
    /// The time allowed for one connection, over all of the hosts together.
    patience: Duration,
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
            match dialer
                .connect_within(dialer.patience.max(FIRST_CONNECT_TIMEOUT))
                .await
            {
                Ok(connection) => return Ok((dialer, connection)),
                Err(cause) => causes.push(format!("{cause}{}", security.note)),
            }
        }
        Err(OpenError::Unavailable(causes.join("; and ")))
    }

    /// Opens another connection. The future is safe to cancel.
    pub(super) async fn connect(&self) -> Result<Connection, String> {
        self.connect_within(self.patience).await
    }

    fn new(settings: &Settings, security: &Security) -> Result<Self, String> {
        let mut config = settings.driver_config()?;
        config
            .ssl_mode(security.mode)
            .channel_binding(security.binding);
        let hosts = config.get_hosts().len().max(1) as u32;
        let each = config
            .get_connect_timeout()
            .copied()
            .unwrap_or(CONNECT_TIMEOUT);
        if hosts > 1 {
            config.connect_timeout(each);
        }
        let tls = MakeRustlsConnect::new(security.client_config(settings)?);
        Ok(Self {
            config,
            tls,
            patience: each.saturating_mul(hosts),
        })
    }

    async fn connect_within(&self, patience: Duration) -> Result<Connection, String> {
        let connected = timeout(patience, self.config.connect(self.tls.clone())).await;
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
