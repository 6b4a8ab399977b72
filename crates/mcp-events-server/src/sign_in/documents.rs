//! Client id metadata documents: a client's id is a URL, at which it describes itself.
//!
//! Anyone can make us fetch one, so fetches go through the address guard and are limited in number. The last good copy
//! stands in when a fetch fails. It is kept in memory, and also in the store once a person has signed that client in.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use http::header::CACHE_CONTROL;
use http::{HeaderMap, StatusCode};
use lru::LruCache;
use mcp_events::{Events, OperationError};
use mcp_events_util::without_bom;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::client::Client;
use super::sha256;

const PREFIX: &str = "client/";
const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_FETCHES: usize = 32;
/// How long a fetch waits for its turn.
const MAX_WAIT: Duration = Duration::from_secs(15);
/// How long a document is used without a new fetch if it has no `max-age`, and at the most.
const DEFAULT_FRESHNESS: Duration = Duration::from_secs(60);
const MAX_FRESHNESS: Duration = Duration::from_secs(3600);

pub(super) struct Documents {
    events: Events,
    /// Each client by its id, with the time until which it is fresh.
    cache: Mutex<LruCache<String, (Client, Instant)>>,
    fetches: Semaphore,
}

/// Why a fetch gave no client.
enum Fault {
    /// The client's maker has taken the document back, or has changed it to one that we cannot use.
    Withdrawn(&'static str),
    Passing(String),
}

impl Fault {
    fn passing(cause: impl ToString) -> Self {
        Self::Passing(cause.to_string())
    }
}

impl Documents {
    pub(super) fn new(events: &Events) -> Self {
        Self {
            events: events.clone(),
            cache: Mutex::new(LruCache::new(MAX_CACHED)),
            fetches: Semaphore::new(MAX_FETCHES),
        }
    }

    /// Returns the client that the document at `id` describes. The error is for the operator.
    pub(super) async fn get(&self, id: &str) -> Result<Client, String> {
        let cached = self.cache.lock().get(id).cloned();
        if let Some((client, _)) = cached.as_ref().filter(|it| Instant::now() < it.1) {
            return Ok(client.clone());
        }
        let fetched = self.fetch(id).await;
        let (values, key) = (self.events.key_values(), key(id));
        let unavailable = |error: OperationError| error.to_string();
        let stored = values.get::<Client>(&key).await.map_err(unavailable)?;
        match fetched {
            Ok(client) => {
                if let Some(stored) = stored.filter(|it| it.value != client) {
                    values
                        .put(&key, stored.version, &client)
                        .await
                        .map_err(unavailable)?;
                }
                Ok(client)
            }
            Err(Fault::Withdrawn(cause)) => {
                self.cache.lock().pop(id);
                if stored.is_some() {
                    values.delete(&key).await.map_err(unavailable)?;
                }
                Err(cause.into())
            }
            Err(Fault::Passing(cause)) => {
                let copy = stored.map(|it| it.value).or(cached.map(|it| it.0));
                let copy = copy
                    .or_else(|| Client::well_known(id))
                    .ok_or_else(|| cause.clone())?;
                tracing::info!(target: "mcp_events::refusal", id, "using the last good copy of a client's document: {cause}");
                Ok(copy)
            }
        }
    }

    /// Stores the copy of a client that has been signed in, unless the store has one.
    pub(super) async fn keep(&self, id: &str, client: &Client) -> Result<(), OperationError> {
        self.events
            .key_values()
            .put(&key(id), 0, client)
            .await
            .map(drop)
    }

    async fn fetch(&self, id: &str) -> Result<Client, Fault> {
        let permit = timeout(MAX_WAIT, self.fetches.acquire()).await;
        let _permit = permit.map_err(|_| Fault::passing("too many documents are being fetched"))?;
        let reply = self.events.fetch(id).await.map_err(Fault::passing)?;
        match reply.status() {
            StatusCode::OK => {}
            StatusCode::GONE => return Err(Fault::Withdrawn("its host says that it is gone")),
            status => return Err(Fault::passing(format!("its host answered {status}"))),
        }
        let document = serde_json::from_slice::<Value>(without_bom(reply.body())).ok();
        let Some(document) = document.filter(|it| it["client_id"] == id) else {
            return Err(Fault::passing(
                "it is not JSON of at most 16 KiB that has its own URL as client_id",
            ));
        };
        let client = Client::of_document(document).map_err(Fault::Withdrawn)?;
        let fresh_until = Instant::now() + freshness(reply.headers());
        self.cache
            .lock()
            .put(id.into(), (client.clone(), fresh_until));
        Ok(client)
    }
}

/// Whether a client id has the form of a document's URL. It must have a path, and be in normal form, so that the host
/// which the page shows is the host that is asked. The address guard decides whether plain HTTP is allowed.
pub(super) fn is_document_url(id: &str) -> bool {
    mcp_events_util::web_url(id).is_some_and(|url| url.as_str() == id && url.path() != "/")
}

/// Deletes every stored copy but those of these clients, which are given as hashes of their ids.
pub(super) async fn keep_only(events: &Events, clients: &[String]) -> Result<(), OperationError> {
    for stored in events.key_values().list::<Client>(PREFIX).await? {
        if !clients.iter().any(|hash| stored.key.ends_with(hash)) {
            events.key_values().delete(&stored.key).await?;
        }
    }
    Ok(())
}

fn key(id: &str) -> String {
    format!("{PREFIX}{}", sha256(id))
}

fn freshness(headers: &HeaderMap) -> Duration {
    let values = headers.get_all(CACHE_CONTROL).into_iter();
    let directives = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let seconds = directives.filter_map(|directive| match directive.trim() {
        "no-cache" | "no-store" => Some(0),
        other => other.strip_prefix("max-age=")?.parse().ok(),
    });
    let asked = seconds.min().map(Duration::from_secs);
    asked.unwrap_or(DEFAULT_FRESHNESS).min(MAX_FRESHNESS)
}
