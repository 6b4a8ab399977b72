//! A watcher's turn to fetch and to compute. Turns are shared fairly among subscribers, and are spaced out for each host.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use url::Url;

use crate::access::Account;
use crate::delivery::WebhookClient;
use crate::egress::Turns;
use crate::fair::{Limiter, Owner, Permit};
use crate::protocol::Reason;

/// A host gets this many requests at once, and each takes up its place for at least [`SPACING`].
const PER_HOST: usize = 2;
const SPACING: Duration = Duration::from_secs(1);
/// The most computations at once. Few are allowed, so that parsing pages leaves processors for delivery.
const COMPUTATIONS: usize = 2;
/// The most large bodies in memory at once.
const LARGE_BODIES: usize = 24;

pub(crate) struct Visits {
    client: Arc<WebhookClient>,
    all: Limiter,
    hosts: Mutex<HashMap<String, Limiter>>,
    large_bodies: Limiter,
    computations: Limiter,
}

/// What a [`Watcher`](super::Watcher) may use during one check.
pub struct Visit {
    visits: Arc<Visits>,
    /// The account that the visit counts against.
    owner: Owner,
    _permit: Permit,
    place: Mutex<Option<Place>>,
    large_body: Mutex<Option<Permit>>,
}

/// One of a host's places. If it was used, it stays taken until [`SPACING`] after that.
struct Place {
    host: String,
    permit: Option<Permit>,
    used_at: Option<Instant>,
}

impl Visits {
    pub(crate) fn new(client: Arc<WebhookClient>, limit: usize, timeout: Duration) -> Self {
        Self {
            client,
            all: Limiter::new(limit, timeout),
            hosts: Mutex::default(),
            large_bodies: Limiter::new(LARGE_BODIES, timeout),
            computations: Limiter::new(COMPUTATIONS, timeout),
        }
    }

    /// Waits for a turn to check an account's watch of this URL. The future is safe to cancel.
    pub(super) async fn begin(self: &Arc<Self>, account: &Account, url: Option<&Url>) -> Visit {
        let place = match url {
            Some(url) => self.place(url, account.owner()).await,
            None => None,
        };
        // Within an account's share, each site has its own, so that one which hangs does not delay the others.
        let site = (account, url.map(Url::origin));
        let owner = match &account.tenant {
            Some(tenant) => Owner::new(site, tenant),
            None => Owner::new(site, account),
        };
        Visit {
            visits: self.clone(),
            owner: account.owner(),
            _permit: self.all.acquire(owner).await,
            place: Mutex::new(place),
            large_body: Mutex::default(),
        }
    }

    /// Waits for a place at a URL's host. A trusted origin needs none.
    async fn place(&self, url: &Url, owner: Owner) -> Option<Place> {
        let host = url
            .host_str()
            .filter(|_| !self.client.egress.is_trusted(url))?;
        let new = || Limiter::new(PER_HOST, SPACING);
        let limiter = self
            .hosts
            .lock()
            .entry(host.into())
            .or_insert_with(new)
            .clone();
        Some(Place {
            host: host.into(),
            permit: Some(limiter.acquire(owner).await),
            used_at: None,
        })
    }

    pub(super) fn forget_unused_hosts(&self) {
        self.hosts.lock().retain(|_, limiter| limiter.is_in_use());
    }
}

impl Visit {
    /// Gets a URL through the address guard, and follows redirects through it too. `headers` are sent with each request.
    /// Returns the last reply, which may have any status, with its URL.
    pub async fn get(
        &self,
        url: &Url,
        headers: &HeaderMap,
        limit: usize,
    ) -> Result<(Url, Response<Bytes>), String> {
        let egress = &self.visits.client.egress;
        let reply = egress.download(url, headers, limit, self).await;
        reply.map_err(|failure| {
            let origin = url.origin().ascii_serialization();
            tracing::info!(target: "mcp_events::refusal", origin, "cannot fetch what is watched: {}", failure.cause);
            match failure.reason {
                Reason::ConnectionRefused => "its host is unknown, is not public, or refused the connection".into(),
                Reason::Timeout => "it did not answer in time".into(),
                Reason::TlsError => "its TLS certificate or handshake is not valid".into(),
                // These causes speak only of what the site sent.
                Reason::Http4xx | Reason::Http5xx | Reason::ChallengeFailed => failure.cause,
            }
        })
    }

    /// Runs work that keeps a processor busy, such as parsing a page, on a thread of its own.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, String> {
        let permit = self.visits.computations.acquire(self.owner).await;
        let done = tokio::task::spawn_blocking(move || (work(), permit).0).await;
        done.map_err(|_| "reading it failed, which is a bug in this server".into())
    }
}

impl Turns for Visit {
    /// Uses the visit's place, or after a redirect to another host, gives it up and waits for one there.
    async fn before_request(&self, url: &Url) {
        let mut place = self
            .place
            .lock()
            .take()
            .filter(|it| Some(&*it.host) == url.host_str());
        if place.is_none() {
            place = self.visits.place(url, self.owner).await;
        }
        if let Some(place) = &mut place {
            place.used_at = Some(Instant::now());
        }
        *self.place.lock() = place;
    }

    async fn before_large_body(&self) {
        let permit = self.visits.large_bodies.acquire(self.owner).await;
        *self.large_body.lock() = Some(permit);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let spacing = self.permit.take().zip(self.used_at);
        if let (Some((permit, used_at)), Ok(runtime)) =
            (spacing, tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                sleep_until(used_at + SPACING).await;
                drop(permit);
            });
        }
    }
}

impl std::fmt::Debug for Visit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Visit").finish_non_exhaustive()
    }
}
