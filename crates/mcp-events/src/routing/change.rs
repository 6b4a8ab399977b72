//! Loads a stored subscription into this node's memory.
//!
//! Every path comes through here: startup, a request to this node, a message from another node, and taking a shard.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::access::{Caller, Selection};
use crate::catalog::{Catalog, CompiledType};
use crate::delivery::{Subscription, Target};
use crate::protocol::{Error, json};
use crate::store::{EndReason, Keys, Stored, SubscriptionParams};

/// How many recently loaded callers are remembered, so that the subscriptions of one caller can share its strings.
const SHARED_CALLERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Makes stored subscriptions ready to be delivered to.
pub(super) struct Loader {
    keys: Arc<Keys>,
    callers: Mutex<LruCache<Caller, Caller>>,
}

impl Loader {
    pub(super) fn new(keys: Arc<Keys>) -> Self {
        Self {
            keys,
            callers: Mutex::new(LruCache::sparse(SHARED_CALLERS)),
        }
    }

    /// Builds the in-memory form of a stored subscription. If `catalog` no longer allows the subscription,
    /// it is loaded as paused if its dialect pauses. Otherwise this returns the reason to end it.
    pub(super) fn load(
        &self,
        stored: &Stored,
        catalog: &Catalog,
    ) -> Result<Subscription, EndReason> {
        let Stored {
            key,
            start,
            params,
            paused,
        } = stored;
        let caller = params.caller();
        let caller = self
            .callers
            .lock()
            .get_or_insert(caller.clone(), || caller)
            .clone();
        let selection = match select_granted(catalog, &caller, &params.name, &params.arguments) {
            Err(_) if params.dialect.pauses() => Selection {
                caller,
                event_type: Arc::new(CompiledType::placeholder(&params.name)),
                arguments: Some(params.arguments.as_str().into()),
                conditions: Default::default(),
            },
            selection => selection?,
        };
        let target = Target::unseal(params, &self.keys);
        if target.is_none() {
            tracing::error!(subscription = %params.id, "its row is damaged, so its events wait until it is refreshed");
        }
        Ok(Subscription {
            key: *key,
            start: *start,
            expires_at: params.expires_at,
            selection,
            target,
            paused: *paused,
        })
    }
}

/// Builds the selection for a subscription's stored arguments under `catalog`. If the catalog no longer allows the
/// subscription, returns the reason to end it.
pub(crate) fn select(
    catalog: &Catalog,
    caller: &Caller,
    name: &str,
    arguments: &str,
) -> Result<Selection, EndReason> {
    catalog.get(name).ok_or(EndReason::EventTypeRemoved)?;
    Selection::granted(catalog, caller, name, &json::parse(arguments)).map_err(
        |error| match error {
            Error::NotFound(_) => EndReason::Revoked,
            _ => EndReason::InputSchemaChanged,
        },
    )
}

/// Like [`select`], but it does not check the caller's scopes, which is left to the reconciler. A reload can add a
/// required scope together with the credential that has it, and another node may hear of either change first.
pub(crate) fn select_granted(
    catalog: &Catalog,
    caller: &Caller,
    name: &str,
    arguments: &str,
) -> Result<Selection, EndReason> {
    let event_type = catalog.get(name).ok_or(EndReason::EventTypeRemoved)?;
    if caller.is_listed(event_type) {
        return select(catalog, caller, name, arguments);
    }
    let selection = select(
        catalog,
        &caller.clone().with_scopes(&event_type.scopes),
        name,
        arguments,
    )?;
    Ok(Selection {
        caller: caller.clone(),
        ..selection
    })
}

impl SubscriptionParams {
    pub(crate) fn caller(&self) -> Caller {
        Caller::new(&self.principal)
            .with_tenant(self.tenant.as_deref().unwrap_or_default())
            .with_scopes(&self.scopes)
            .with_credential(&self.credential)
    }
}
