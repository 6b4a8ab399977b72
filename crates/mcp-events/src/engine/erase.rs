//! Erasing a principal, a tenant or one event: from the store, then from each node's memory, then from the files.
//!
//! Each step can safely be repeated. So to finish an erasure that was interrupted, ask for it again.

use serde_json::Value;

use super::audit::Change;
use super::tenants::{SAY_WHICH_OR_ALL, at_most_one};
use super::{Engine, Events};
use crate::access::{Erasure, Revocation};
use crate::error::OperationError;
use crate::inspect::filters;
use crate::protocol::{Event, Position, safe_event_id};
use crate::report::{self, Erased};
use crate::store::{AccountFilter, EventQuery, Scan, Scope, StoreError};
use crate::task::to_completion;
use crate::time::WallTime;

/// The most events that one write changes. That takes a few milliseconds of the writer's time.
const PAGE: usize = 250;
/// The most positions that one read covers.
const WINDOW: usize = 10_000;

impl Events {
    /// Erases a principal, a tenant or one event. Once this returns, no node sends or shows the erased data. Erased
    /// events keep their positions, so every cursor still works.
    ///
    /// An erasure is not a ban: first stop publishing the data, and withdraw the access. After an error, call this
    /// again.
    pub async fn erase(&self, erasure: &report::Erasure) -> Result<Erased, OperationError> {
        let (engine, is_vague) = (
            self.engine(),
            erasure.tenant.is_none() && !erasure.all_tenants,
        );
        let change = Change::Erasure(erasure.clone());
        let erasure = checked(erasure)?;
        if is_vague {
            engine.check_one_tenant(&erasure).await?;
        }
        let name = erasure.event.as_ref().map(|(name, _)| name.clone());
        to_completion(async move {
            let erased = engine.erase(erasure).await?;
            // Events can outlive their type, so an unknown type name is an error only if no event was found.
            if erased.events == 0 {
                engine.check_spelling(name.as_deref(), [])?;
            }
            engine.audit(change).await;
            Ok(erased)
        })
        .await
    }
}

fn checked(asked: &report::Erasure) -> Result<Erasure, OperationError> {
    let report::Erasure {
        principal,
        tenant,
        name,
        event_id,
        all_tenants,
    } = asked.clone();
    let invalid = |problem: &str| Err(OperationError::Invalid(problem.into()));
    if [&principal, &tenant, &name, &event_id]
        .iter()
        .any(|it| it.as_deref() == Some(""))
    {
        return invalid("an empty text names nothing to erase");
    }
    if all_tenants && tenant.is_some() {
        return invalid("give either tenant or allTenants");
    }
    let event = match (&principal, name, event_id) {
        (None, None, None) if tenant.is_none() => {
            return invalid("say what to erase: a principal, a tenant, or a name with an eventId");
        }
        (_, None, None) => None,
        (None, Some(name), Some(id)) => Some((name, safe_event_id(id))),
        (None, ..) => return invalid("an event needs both its name and its eventId"),
        (Some(_), ..) => {
            return invalid("erase either a principal or an event, and not both at once");
        }
    };
    Ok(Erasure {
        principal,
        tenant: filters::tenant(&tenant)?,
        event,
        ..Erasure::default()
    })
}

impl Engine {
    async fn check_one_tenant(&self, erasure: &Erasure) -> Result<(), OperationError> {
        if let Some((name, id)) = &erasure.event {
            if let Some(shared) = &self.shared {
                shared.flush_staged().await?;
            }
            let tenants = self.tenants_of_event(Some(name), id).await?;
            return at_most_one(&tenants, "event", SAY_WHICH_OR_ALL);
        }
        let principal = erasure.principal.clone().unwrap_or_default();
        let mut tenants = self.tenants_of_principal(&principal, true).await?;
        let catalog = self.catalog();
        if !catalog.tenancies().is_empty() {
            let names_it = |it: &&Event| it.audience.iter().flatten().any(|it| *it == principal);
            let (mut after, through) = (Position::START, self.store.latest().await?);
            while after < through {
                let (events, reached) = self
                    .next_page(&Scope::All, (after, through), erasure)
                    .await?;
                tenants.extend(
                    events
                        .iter()
                        .filter(names_it)
                        .filter_map(|it| catalog.tenant_of(it)),
                );
                after = reached;
            }
        }
        at_most_one(&tenants, "principal", SAY_WHICH_OR_ALL)
    }

    async fn erase(&self, mut erasure: Erasure) -> Result<Erased, StoreError> {
        let _alone = self.erasing.lock().await;
        let mut erased = Erased::default();
        if let (Some(tenant), None, None) = (&erasure.tenant, &erasure.principal, &erasure.event) {
            erased.connections = self.store.delete_connections_of(tenant).await?;
        }
        if erasure.event.is_none() {
            erased.subscriptions = self.erase_subscriptions(&erasure).await?;
        }
        if let Some(shared) = &self.shared {
            shared.flush_staged().await?;
        }
        erasure.tenancies = self.catalog().tenancies();
        erasure.through = self.store.latest().await?;
        // A tombstone no longer says whose usage it is.
        self.store.count_events_through(erasure.through).await?;
        if let Some(shared) = &self.shared {
            shared
                .revise_rejected(&mut |text| revised(text, &erasure, &mut erased))
                .await?;
        }
        match &erasure.event {
            Some((name, id)) => self.erase_by_id(name, id, &erasure, &mut erased).await?,
            None => self.erase_in_log(&erasure, &mut erased).await?,
        }
        self.peers.erased(&erasure).await?;
        self.store.scrub().await?;
        tracing::info!(
            erased.events,
            erased.audiences,
            erased.subscriptions,
            erased.connections,
            "an erasure is done"
        );
        Ok(erased)
    }

    async fn erase_subscriptions(&self, erasure: &Erasure) -> Result<usize, StoreError> {
        let accounts = AccountFilter {
            principal: erasure.principal.clone(),
            tenant: erasure.tenant.clone(),
        };
        self.revoke(Revocation {
            principal: accounts.principal.clone(),
            tenant: accounts.tenant.clone(),
            name: None,
            arguments: None,
            id: None,
        })
        .await?;
        self.store.delete_watches(&accounts).await?;
        // Save what is pending first. Otherwise the next save would write rows for the deleted subscriptions.
        self.delivery.checkpointer.save().await?;
        self.diagnostics.save().await?;
        let mut count = 0;
        while let deleted @ 1.. = self.store.delete_ended(&accounts).await? {
            count += deleted;
        }
        Ok(count)
    }

    async fn erase_by_id(
        &self,
        name: &str,
        id: &str,
        erasure: &Erasure,
        erased: &mut Erased,
    ) -> Result<(), StoreError> {
        let sought = EventQuery {
            id: id.into(),
            name: Some(name.into()),
            tenant: erasure.tenant.clone(),
            limit: PAGE,
        };
        loop {
            let found = self.store.with_id(sought.clone()).await?;
            let mut events: Vec<_> = found.into_iter().map(|it| it.event).collect();
            events.retain(|event| erasure.tombstones(event));
            if events.is_empty() {
                return Ok(());
            }
            events.sort_by_key(|event| event.position);
            erased.events += self.store.tombstone(events).await?;
        }
    }

    async fn erase_in_log(&self, erasure: &Erasure, erased: &mut Erased) -> Result<(), StoreError> {
        let scope = match &erasure.tenant {
            Some(tenant) => {
                let tenant_types = erasure.tenancies.keys().cloned().collect();
                Scope::Partitions(self.store.partitions_of(tenant, tenant_types).await?)
            }
            None => Scope::All,
        };
        let mut after = Position::START;
        while after < erasure.through {
            let (events, reached) = self
                .next_page(&scope, (after, erasure.through), erasure)
                .await?;
            // If the store did only part of the page, read the same range again.
            if self.erase_page(events, erasure, erased).await? {
                after = reached;
            }
        }
        Ok(())
    }

    /// Returns the next events that an erasure may concern, and the position that the read has reached.
    async fn next_page(
        &self,
        scope: &Scope,
        (after, through): (Position, Position),
        erasure: &Erasure,
    ) -> Result<(Vec<Event>, Position), StoreError> {
        let through = through.min(after.plus(WINDOW));
        let scan = Scan::forward(scope.clone(), after, through, PAGE);
        let page = self
            .store
            .search_log(scan, erasure.principal.clone())
            .await?;
        let reached = page.reached(through).max(page.trimmed);
        Ok((page.events, reached))
    }

    /// Erases what the erasure covers among these events. Returns false if the store left some of them unchanged.
    async fn erase_page(
        &self,
        events: Vec<Event>,
        erasure: &Erasure,
        erased: &mut Erased,
    ) -> Result<bool, StoreError> {
        let (mut tombstones, mut changes) = (Vec::new(), Vec::new());
        for event in events {
            if erasure.tombstones(&event) {
                tombstones.push(event);
            } else if let Some(audience) = erasure.audience_left(&event) {
                changes.push((event, audience));
            }
        }
        let goal = (
            erased.events + tombstones.len(),
            erased.audiences + changes.len(),
        );
        if !tombstones.is_empty() {
            erased.events += self.store.tombstone(tombstones).await?;
        }
        if !changes.is_empty() {
            erased.audiences += self.store.readdress(changes).await?;
        }
        Ok((erased.events, erased.audiences) == goal)
    }
}

/// Applies an erasure to the JSON of an event that was published in SQL and rejected. Returns the JSON to keep, or
/// `None` to delete the event.
fn revised(text: &str, erasure: &Erasure, erased: &mut Erased) -> Option<String> {
    type Members = std::collections::BTreeMap<String, Box<serde_json::value::RawValue>>;
    let mut members: Members = serde_json::from_str(text).unwrap_or_default();
    let raw = |name: &str| members.get(name).map_or("null", |it| it.get());
    let audience: Option<Vec<Value>> = serde_json::from_str(raw("audience")).unwrap_or_default();
    let event = Event {
        position: Position::START,
        id: serde_json::from_str(raw("eventId")).unwrap_or_default(),
        name: serde_json::from_str(raw("name")).unwrap_or_default(),
        tenant: None,
        timestamp: String::new(),
        data: raw("data").into(),
        audience: audience.map(|all| {
            all.iter()
                .filter_map(Value::as_str)
                .map(Into::into)
                .collect()
        }),
        traceparent: None,
        received_at: WallTime::EPOCH,
    };
    if erasure.tombstones(&event) {
        erased.events += 1;
        return None;
    }
    let Some(audience) = erasure.audience_left(&event) else {
        return Some(text.into());
    };
    erased.audiences += 1;
    members.insert(
        "audience".into(),
        serde_json::value::to_raw_value(&audience).ok()?,
    );
    serde_json::to_string(&members).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Tenancy;

    #[test]
    fn a_tenants_rejected_event_goes_even_if_the_rest_of_its_data_cannot_be_parsed() {
        let erasure = Erasure {
            tenant: crate::protocol::Tenant::new("acme"),
            tenancies: [("t".into(), Tenancy::Field("org".into()))].into(),
            ..Erasure::default()
        };
        let deep = format!(r#""deep":{}{}"#, "[".repeat(500), "]".repeat(500));
        for member in [r#""text":"\ud83d""#, r#""\ud83d":1"#, r#""n":1e999"#, &deep] {
            let of = |org: &str| format!(r#"{{"name":"t","data":{{{member},"org":"{org}"}}}}"#);
            let mut erased = Erased::default();
            assert_eq!(revised(&of("acme"), &erasure, &mut erased), None);
            assert_eq!(
                revised(&of("other"), &erasure, &mut erased),
                Some(of("other"))
            );
            assert_eq!(erased.events, 1, "{member}");
        }
    }
}
