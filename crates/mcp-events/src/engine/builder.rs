//! The builder of a server. It checks the configuration before it opens the store.

use std::fmt;
use std::sync::Arc;

use super::start::{Dependencies, webhook_client};
use super::supervisor::Supervisor;
use super::{Events, Settings};
use crate::access::{Authenticator, Authorizer, Guard};
use crate::catalog::Catalog;
use crate::metrics::Metrics;
use crate::store::{self, GivenKeys, OpenError};
use crate::task::Tasks;
use crate::watches::Watcher;

/// A server that has not started yet. [`Events::builder`] makes one.
#[must_use]
pub struct Builder {
    store: String,
    catalog: Catalog,
    authenticator: Arc<dyn Authenticator>,
    authorizer: Option<Arc<dyn Authorizer>>,
    watcher: Option<Arc<dyn Watcher>>,
    secret_key: Option<String>,
    previous_secret_key: Option<String>,
    settings: Settings,
    delivers: bool,
}

impl Builder {
    pub(super) fn new(
        store: String,
        catalog: Catalog,
        authenticator: Arc<dyn Authenticator>,
    ) -> Self {
        Self {
            store,
            catalog,
            authenticator,
            authorizer: None,
            watcher: None,
            secret_key: None,
            previous_secret_key: None,
            settings: Settings::default(),
            delivers: true,
        }
    }

    /// Replaces the default settings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets the hook that decides access to the event types with [`Access::Hook`](crate::Access::Hook).
    pub fn authorizer(self, authorizer: impl Authorizer) -> Self {
        Self {
            authorizer: Some(Arc::new(authorizer)),
            ..self
        }
    }

    /// Sets what does the work of the [on-demand](crate::EventType::on_demand) event types.
    pub fn watcher(self, watcher: impl Watcher) -> Self {
        Self {
            watcher: Some(Arc::new(watcher)),
            ..self
        }
    }

    /// Sets the key that encrypts subscribers' secrets, as the base64 of 32 bytes.
    ///
    /// With SQLite the key is optional: without it, a key is generated and kept in a file beside the store. PostgreSQL
    /// requires a key, and it must be the same on every node.
    pub fn secret_key(self, key: impl Into<String>) -> Self {
        Self {
            secret_key: Some(key.into()),
            ..self
        }
    }

    /// Gives the key that the store has now, in order to move the store to a new [`secret_key`](Self::secret_key).
    /// Subscriptions, cursors and `webhook-id`s stay valid. After one start with both keys, the previous key is no
    /// longer needed.
    pub fn previous_secret_key(self, key: impl Into<String>) -> Self {
        Self {
            previous_secret_key: Some(key.into()),
            ..self
        }
    }

    /// Opens the store with no webhook delivery and no watches. Undelivered events wait for the next ordinary start.
    ///
    /// A backup still holds whatever was [erased](Events::erase) or [revoked](Events::revoke) after it was made. So
    /// after a restore, open the store this way first, [reapply](Events::reapply) those changes, and [shut down](Events::shutdown).
    pub fn without_delivery(self) -> Self {
        Self {
            delivers: false,
            ..self
        }
    }

    /// Opens the store and starts delivering. It needs a Tokio runtime.
    ///
    /// This brings the catalog into force, so call it after whatever else can fail at a start, such as binding a port.
    pub async fn open(self) -> Result<Events, OpenError> {
        let Self {
            store,
            catalog,
            authenticator,
            authorizer,
            watcher,
            secret_key,
            previous_secret_key,
            settings,
            delivers,
        } = self;
        let dialer = settings
            .dialer()
            .map_err(|error| OpenError::Settings(error.to_string()))?;
        let metrics = Metrics::new();
        let guard = Guard::new(
            authorizer,
            settings.authorization_cache,
            metrics.hook.clone(),
        );
        guard
            .can_decide(&catalog, &*authenticator)
            .map_err(OpenError::Settings)?;
        for origin in &settings.trusted_origins {
            tracing::warn!("{origin} is a trusted origin, exempt from the HTTPS and address rules");
        }

        let keys = GivenKeys::parse(secret_key.as_deref(), previous_secret_key.as_deref())?;
        let opened = store::open(&store, keys).await?;
        let dependencies = Dependencies {
            authenticator,
            guard: Arc::new(guard),
            watcher,
            webhook_client: Arc::new(webhook_client(dialer, &settings)),
            metrics: Arc::new(metrics),
            settings,
            delivers,
            tasks: Tasks::default(),
        };
        Ok(Events(Arc::new(
            Supervisor::start(dependencies, opened, catalog).await?,
        )))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
