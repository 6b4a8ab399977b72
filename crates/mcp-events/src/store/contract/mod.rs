//! The contract of a store: one set of tests that runs against each back end.
//!
//! To add a back end, give [`Fixture`] a constructor for it, and add a module to `contract!`.

/// Runs each of these functions against every store.
macro_rules! contract {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::Fixture::sqlite().await).await;
            })*
        }

        #[cfg(feature = "postgres")]
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                super::$test(super::Fixture::postgres().await).await;
            })*
        }
    };
}

mod connections;
mod key_values;
mod log;
mod progress;
mod subscriptions;
mod usage;

use std::ops::Deref;
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::protocol::{Dialect, Event, Position};
use crate::time::WallTime;

/// A new, empty store.
struct Fixture {
    opened: Opened,
    _directory: Option<tempfile::TempDir>,
}

impl Deref for Fixture {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.opened.store
    }
}

impl Fixture {
    async fn sqlite() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("events.db");
        Self::open(path.to_str().unwrap(), Some(directory)).await
    }

    #[cfg(feature = "postgres")]
    async fn postgres() -> Self {
        let server = std::env::var("MCP_EVENTS_TEST_POSTGRES");
        let server = server.expect("set MCP_EVENTS_TEST_POSTGRES, or run `.ci/run postgres`");
        let address = server.split('?').next().unwrap();
        let (client, driver) = tokio_postgres::connect(address, tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(driver);
        let name = format!("contract_{}", fastrand::u64(..));
        client
            .batch_execute(&format!("CREATE DATABASE {name}"))
            .await
            .unwrap();
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        Self::open(url.as_str(), None).await
    }

    async fn open(location: &str, directory: Option<tempfile::TempDir>) -> Self {
        let key = MasterKey::generate().expose();
        let keys = GivenKeys::parse(Some(&key), None).unwrap();
        Self {
            opened: open(location, keys).await.unwrap(),
            _directory: directory,
        }
    }

    /// Saves a checkpoint with the router at `routed`, as the only node.
    async fn save(&self, routed: i64, checkpoint: Checkpoint) {
        let mut shards = 1;
        if let Some(shared) = &self.opened.shared {
            shards = shared.shard_count();
            while shared.renew().await.unwrap().held.len() < shards {}
            for lease in shared.renew().await.unwrap().held {
                shared.load(&lease).await.unwrap();
            }
        }
        let positions = (0..shards).map(|shard| (shard, Position(routed))).collect();
        let checkpoint = Arc::new(Checkpoint {
            positions,
            ..checkpoint
        });
        self.checkpoint(checkpoint).await.unwrap();
    }

    /// Appends the events, and returns for each whether it was a duplicate.
    async fn publish(&self, events: impl IntoIterator<Item = Unstored>) -> Vec<bool> {
        let appended = self.append(events.into_iter().collect()).await.unwrap();
        appended.iter().map(|it| it.is_duplicate).collect()
    }

    /// Subscribes ann with a limit of two subscriptions.
    async fn subscribe(&self, params: SubscriptionParams) -> Granted {
        let request = self.number_request().await.unwrap();
        self.subscribe_as(request, params).await
    }

    async fn subscribe_as(&self, request: RequestNumber, params: SubscriptionParams) -> Granted {
        let grant = Grant {
            request,
            params,
            start: Position::START,
            verified: true,
        };
        self.grant(grant, 2, WallTime::now()).await.unwrap()
    }

    async fn start(&self, params: SubscriptionParams) -> Key {
        match self.subscribe(params).await {
            Granted::Started { stored, .. } => stored.key,
            other => panic!("{other:?}"),
        }
    }
}

/// Makes an event. An empty `tenant` means no tenant.
fn event(tenant: &str, name: &str, id: impl ToString) -> Unstored {
    let event = Event {
        id: id.to_string(),
        tenant: Tenant::new(tenant),
        traceparent: None,
        received_at: WallTime::now(),
        ..Event::example(0, name, &json!({}))
    };
    Unstored {
        event,
        record: None,
        identity: None,
    }
}

fn params(tenant: &str, id: &str) -> SubscriptionParams {
    SubscriptionParams {
        id: id.into(),
        principal: "ann".into(),
        tenant: Tenant::new(tenant),
        scopes: Vec::new(),
        credential: String::new(),
        name: "t".into(),
        arguments: "{}".into(),
        url: "https://example.com/hook".into(),
        dialect: Dialect::Sep3415,
        secret: vec![1],
        previous_secret: None,
        expires_at: None,
    }
}

fn positions(log_page: &LogPage) -> Vec<i64> {
    log_page.events.iter().map(|it| it.position.0).collect()
}
