//! The list of events. Filters on time, type and tenant narrow the read through the store's indexes. A filter on text
//! scans the events, in short reads that never hold up the writer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::text::SearchText;
use super::{Inspector, filters};
use crate::catalog::Catalog;
use crate::error::OperationError;
use crate::protocol::{Event, Position, Tenant};
use crate::report::{self, EventFilter, EventPage, Paging};
use crate::store::{Scan, Scope, StoreError};
use crate::time::WallTime;

/// The limits on the work of one request: how many reads it makes, and for how long.
const MAX_READS: usize = 100;
const MAX_TIME: Duration = Duration::from_secs(2);
/// How many events each read takes during a search for a text.
const READ: usize = 2000;
/// A page ends once it has this much data.
const MAX_BYTES: usize = 8 << 20;

/// The filters that are applied in memory, because the store cannot apply them.
struct Wanted {
    text: Option<SearchText>,
    tenant: Option<Tenant>,
    catalog: Arc<Catalog>,
}

impl Inspector {
    pub(crate) async fn events(
        &self,
        filter: &EventFilter,
        paging: &Paging,
    ) -> Result<EventPage, OperationError> {
        let (limit, [before]) = (paging.limit()?, paging.place()?);
        let newer_than = newer_than(filter, paging)?;
        let wanted = Arc::new(Wanted {
            text: filters::text("contains", &filter.contains)?.map(SearchText::new),
            tenant: filters::tenant(&filter.tenant)?,
            catalog: self.catalog.borrow().clone(),
        });
        let mut period = filters::period(&filter.since, &filter.until)?;
        // Leave out events that are past retention but have not been removed yet.
        let oldest = WallTime::now() - self.retention;
        period.since = Some(period.since.unwrap_or_default().max(oldest));
        let head = self.store.latest().await?;
        let (after, through) = self.store.range_of(period, head).await?;
        let name = filter
            .name
            .as_ref()
            .map(|name| match wanted.catalog.get(name) {
                Some(event_type) => event_type.published_name().to_owned(),
                // The type may have been removed from the catalog while its events are still kept.
                None => name.clone(),
            });
        let scope = match &wanted.tenant {
            Some(tenant) => {
                let tenant_types = wanted.catalog.tenancies().into_keys().collect();
                let mut partitions = self.store.partitions_of(tenant, tenant_types).await?;
                partitions.retain(|it| name.as_ref().is_none_or(|name| *name == it.name));
                Scope::Partitions(partitions)
            }
            None => name.map_or(Scope::All, Scope::Type),
        };
        let mut rest = Scan {
            scope,
            after: after.max(newer_than.unwrap_or(Position::START)),
            through: through.min(Position(before.saturating_sub(1))),
            limit: if wanted.text.is_some() {
                READ
            } else {
                limit + 1
            },
            newest_first: newer_than.is_none(),
        };

        let (events, incomplete) = self.search_log(&mut rest, &wanted, limit).await?;
        let has_more = rest.after < rest.through;
        let mut page = EventPage {
            items: events.into_iter().map(describe).collect(),
            next: None,
            incomplete,
            searched_back_to: None,
            latest: head.0.to_string(),
        };
        if has_more && rest.newest_first {
            let oldest_seen = rest.through.next();
            page.next = Some(oldest_seen.0.to_string());
            if incomplete {
                let oldest_seen = self.store.pick(vec![oldest_seen]).await?.events.pop();
                page.searched_back_to = oldest_seen.map(|event| event.received_at.rfc3339());
            }
        } else if has_more {
            page.latest = rest.after.0.to_string();
        }
        Ok(page)
    }

    /// Finds up to `limit` wanted events, and shrinks `rest` to the range that has not been searched. The flag is true
    /// if the search reached its limit on work before it filled the page.
    async fn search_log(
        &self,
        rest: &mut Scan,
        wanted: &Arc<Wanted>,
        limit: usize,
    ) -> Result<(Vec<Event>, bool), StoreError> {
        let (began, mut reads) = (Instant::now(), 0);
        let (mut found, mut bytes) = (Vec::new(), 0);
        while rest.after < rest.through {
            if reads == MAX_READS || began.elapsed() > MAX_TIME {
                let incomplete = found.len() < limit;
                return Ok((found, incomplete));
            }
            reads += 1;
            let log_page = self.store.search_log(rest.clone(), None).await?;
            let reached = match log_page.events.last() {
                Some(last) if log_page.cut => last.position,
                _ if rest.newest_first => rest.after.next(),
                _ => rest.through,
            };
            for event in wanted.among(log_page.events).await {
                if found.len() == limit || bytes > MAX_BYTES {
                    return Ok((found, false));
                }
                pass(rest, event.position);
                bytes += event.size();
                found.push(event);
            }
            pass(rest, reached);
        }
        Ok((found, false))
    }
}

fn newer_than(filter: &EventFilter, paging: &Paging) -> Result<Option<Position>, OperationError> {
    let invalid = |problem: &str| Err(OperationError::Invalid(problem.into()));
    match (filter.newer_than.as_deref().map(str::parse), &paging.after) {
        (None, _) => Ok(None),
        (Some(Ok(position)), None) => Ok(Some(Position(position))),
        (Some(Err(_)), _) => invalid("newerThan must be the latest of an earlier page, or 0"),
        (Some(_), Some(_)) => invalid("give either newerThan or after, and not both"),
    }
}

/// Shrinks a scan so that it continues past `position`, in the scan's direction.
fn pass(rest: &mut Scan, position: Position) {
    if rest.newest_first {
        rest.through = position.previous();
    } else {
        rest.after = position;
    }
}

impl Wanted {
    /// Returns the events that pass the filters. The work runs on a blocking thread, because reading a megabyte of JSON
    /// would hold up every task that shares an async thread.
    async fn among(self: &Arc<Self>, mut events: Vec<Event>) -> Vec<Event> {
        if self.text.is_none() && self.tenant.is_none() {
            return events;
        }
        let this = self.clone();
        let judged = tokio::task::spawn_blocking(move || {
            let has_text = |event: &Event| this.text.as_ref().is_none_or(|it| it.finds(event));
            events.retain(|event| this.is_of_tenant(event) && has_text(event));
            events
        });
        judged.await.unwrap_or_default()
    }

    /// Whether the event belongs to the wanted tenant. The store has checked that already, except for events that were
    /// published before their type had tenants.
    fn is_of_tenant(&self, event: &Event) -> bool {
        self.tenant.is_none() || self.catalog.tenant_of(event) == self.tenant
    }
}

pub(super) fn describe(event: Event) -> report::Event {
    report::Event {
        event_id: event.id,
        name: event.name,
        tenant: event.tenant.map(Into::into),
        timestamp: event.timestamp,
        received_at: event.received_at.rfc3339(),
        audience: event.audience,
        traceparent: event.traceparent,
        data: RawValue::from_string(event.data).unwrap_or_default(),
    }
}
