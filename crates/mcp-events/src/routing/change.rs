//! How what the store says of a subscription comes into this node's memory.
//!
//! A start, a request to this node, a message from another and a shard that is taken all come through here.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::access::{Caller, Selection};
use crate::catalog::Catalog;
use crate::delivery::{Subscription, Target};
use crate::protocol::{Error, json};
use crate::store::{Ending, Keys, Stored, Terms};

/// Subscriptions of one caller share its strings, if they are loaded within this many others of each other.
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

    /// `Err` if the catalog has no place for it.
    pub(super) fn load(&self, stored: &Stored, catalog: &Catalog) -> Result<Subscription, Ending> {
        let Stored { key, start, terms } = stored;
        let caller = terms.caller();
        let caller = self
            .callers
            .lock()
            .get_or_insert(caller.clone(), || caller)
            .clone();
        let selection = select_granted(catalog, &caller, &terms.name, &terms.arguments)?;
        let target = Target::unseal(terms, &self.keys);
        if target.is_none() {
            tracing::error!(subscription = %terms.id, "its row is damaged, so its events wait until it is refreshed");
        }
        Ok(Subscription {
            key: *key,
            start: *start,
            expires_at: terms.expires_at,
            selection,
            target,
        })
    }
}

/// What stored arguments select under a catalog, or why they no longer can.
pub(crate) fn select(
    catalog: &Catalog,
    caller: &Caller,
    name: &str,
    arguments: &str,
) -> Result<Selection, Ending> {
    catalog.get(name).ok_or(Ending::EventTypeRemoved)?;
    Selection::granted(catalog, caller, name, &json::parse(arguments)).map_err(
        |error| match error {
            Error::NotFound(_) => Ending::Revoked,
            _ => Ending::InputSchemaChanged,
        },
    )
}

/// Like [`select`], but it leaves scopes to whoever reviews the subscriptions. A new scope and the
/// credential that has it come in together, and another node may hear of either first.
pub(crate) fn select_granted(
    catalog: &Catalog,
    caller: &Caller,
    name: &str,
    arguments: &str,
) -> Result<Selection, Ending> {
    let listing = catalog.get(name).ok_or(Ending::EventTypeRemoved)?;
    if caller.is_listed(listing) {
        return select(catalog, caller, name, arguments);
    }
    let selection = select(
        catalog,
        &caller.clone().with_scopes(&listing.scopes),
        name,
        arguments,
    )?;
    Ok(Selection {
        caller: caller.clone(),
        ..selection
    })
}

impl Terms {
    pub(crate) fn caller(&self) -> Caller {
        Caller::new(&self.principal)
            .with_tenant(self.tenant.as_deref().unwrap_or_default())
            .with_scopes(&self.scopes)
            .with_credential(&self.credential)
    }
}
