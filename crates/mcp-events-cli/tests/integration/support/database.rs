//! A PostgreSQL database of a test's own, on the server that `MCP_EVENTS_TEST_POSTGRES` names.

use tokio_postgres::{Client, NoTls};

use super::SECRET;

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) url: String,
}

impl Database {
    /// `None` if the tests are to use SQLite.
    pub(crate) fn from_environment() -> Option<Self> {
        let server = Self {
            url: std::env::var("MCP_EVENTS_TEST_POSTGRES").ok()?,
        };
        let (mut url, name) = (
            url::Url::parse(&server.url).unwrap(),
            format!("test_{}", fastrand::u64(..)),
        );
        url.set_path(&name);
        // Its own thread and runtime, so that preparing a server need not be async.
        let create = move || {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(server.execute(&format!("CREATE DATABASE {name}")))
        };
        std::thread::spawn(create).join().unwrap();
        Some(Self { url: url.into() })
    }

    pub(crate) fn required() -> Self {
        Self::from_environment().expect("set MCP_EVENTS_TEST_POSTGRES, or run `.ci/run postgres`")
    }

    /// The config keys that select it.
    pub(crate) fn config(&self) -> String {
        format!("store = '{}'\nsecret_key = '{}'\n", self.url, &SECRET[6..])
    }

    /// Without TLS, since it is on loopback.
    pub(crate) async fn connect(&self) -> Client {
        let address = self.url.split('?').next().unwrap();
        let (client, driver) = tokio_postgres::connect(address, NoTls).await.unwrap();
        tokio::spawn(driver);
        client
    }

    pub(crate) async fn execute(&self, statements: &str) {
        let client = self.connect().await;
        for statements in ["SET search_path = mcp_events, public", statements] {
            client.batch_execute(statements).await.unwrap();
        }
    }

    pub(crate) async fn number(&self, query: &str) -> i64 {
        self.connect()
            .await
            .query_one(query, &[])
            .await
            .unwrap()
            .get(0)
    }
}
