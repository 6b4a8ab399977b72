//! The watches of subscriptions, and of an event type.

use serde_json::Value;

use super::Inspector;
use crate::access::{Caller, Selection};
use crate::report::Watch;
use crate::store::StoreError;
use crate::time::WallTime;

/// A subscription's principal, tenant, event type and arguments.
type Subscriber<'a> = (&'a str, Option<&'a str>, &'a str, &'a Value);

impl Inspector {
    /// Returns the ids of a subscription's watches. It has none unless its event type is on demand.
    fn watch_ids(&self, (principal, tenant, name, arguments): Subscriber<'_>) -> Vec<String> {
        let Some(event_type) = self.catalog.borrow().get(name).cloned() else {
            return Vec::new();
        };
        let caller = Caller::new(principal).with_tenant(tenant.unwrap_or_default());
        let watches = Selection::watches_of(&caller, &event_type, arguments);
        watches.into_iter().map(|(id, _)| id).collect()
    }

    /// Returns the watches of each of these subscriptions, in one read.
    pub(super) async fn watches(
        &self,
        subscribers: Vec<Subscriber<'_>>,
    ) -> Result<Vec<Vec<Watch>>, StoreError> {
        let lists = Vec::from_iter(subscribers.into_iter().map(|it| self.watch_ids(it)));
        let mut found = std::collections::HashMap::new();
        if let ids @ [_, ..] = &lists.concat()[..] {
            let statuses = self.store.watch_statuses(ids.to_vec()).await?;
            found.extend(statuses.iter().map(|it| (it.id.clone(), Watch::of(it))));
        }
        let look_up =
            |ids: &Vec<String>| ids.iter().filter_map(|id| found.get(id).cloned()).collect();
        Ok(lists.iter().map(look_up).collect())
    }

    pub(crate) async fn held_watches(
        &self,
        name: &str,
        limit: usize,
    ) -> Result<(u64, Vec<Watch>), StoreError> {
        let (count, statuses) = self
            .store
            .held_watches(name, WallTime::now(), limit)
            .await?;
        Ok((count, statuses.iter().map(Watch::of).collect()))
    }
}
