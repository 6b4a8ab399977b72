//! Streams and pollers, as the lists show them among the webhook subscriptions.

use super::Inspector;
use crate::protocol::{Dialect, json};
use crate::report::{self, State, StateFilter};
use crate::routing::{Consumer, ConsumerQuery};
use crate::store::{Search, StoreError};
use crate::time::WallTime;

/// The most consumers that one node adds to a list.
const MAX_LISTED: usize = 2000;

impl Inspector {
    /// Returns the consumers that match a search of subscriptions and have one of these event types, newest first.
    pub(super) async fn consumers(
        &self,
        search: &Search,
        names: Option<Vec<String>>,
    ) -> Result<Vec<Consumer>, StoreError> {
        let is_wanted: fn(bool) -> bool = match search.state {
            StateFilter::Live => |has_ended| !has_ended,
            StateFilter::Ended => |has_ended| has_ended,
            StateFilter::All => |_| true,
            StateFilter::Failing | StateFilter::Paused => return Ok(Vec::new()),
        };
        let found = self.peers.consumers(ConsumerQuery {
            principal: search.principal.clone(),
            principal_contains: search.principal_contains.clone(),
            tenant: search.tenant.clone(),
            names,
            limit: Some(MAX_LISTED),
        });
        let (mut found, now) = (found.await?, WallTime::now());
        found.retain(|it| is_wanted(it.ended_at(now).is_some()));
        found.sort_by_key(|it| std::cmp::Reverse(it.order()));
        Ok(found)
    }
}

impl Consumer {
    /// Returns the number by which lists are sorted and paged: the time at which it began, and then some bits of its id.
    pub(super) fn order(&self) -> i64 {
        let bits = self
            .id
            .get(self.id.len() - 5..)
            .and_then(|it| i64::from_str_radix(it, 16).ok());
        (self.created_at.0 << 20) + bits.unwrap_or(0)
    }

    /// Returns why it ended, if it has, as the lists say it.
    pub(super) fn ending(&self, now: WallTime) -> Option<&'static str> {
        self.ended_at(now)
            .map(|_| self.revoked_at.map_or("disconnected", |_| "revoked"))
    }

    pub(super) fn describe(self) -> report::Subscription {
        let now = WallTime::now();
        let (ended_at, ending) = (self.ended_at(now), self.ending(now));
        let (last_delivery_at, last_event_id) = self.latest.unzip();
        report::Subscription {
            id: self.id,
            mode: self.mode,
            principal: self.principal,
            tenant: self.tenant.map(Into::into),
            scopes: self.scopes,
            credential: self.credential,
            name: self.name,
            arguments: json::parse(&self.arguments),
            url: String::new(),
            dialect: json::word(Dialect::Sep3415),
            state: ended_at.map_or(State::Healthy, |_| State::Ended),
            created_at: self.created_at.rfc3339(),
            last_seen_at: Some(self.seen_at.rfc3339()),
            expires_at: None,
            ended_at: ended_at.map(WallTime::rfc3339),
            ending: ending.map(Into::into),
            pause_reason: None,
            last_delivery_at: last_delivery_at.map(WallTime::rfc3339),
            last_event_id,
            deliveries: self.deliveries,
            failures: 0,
            last_error: None,
            last_http_status: None,
            failed_since: None,
            watches: Vec::new(),
        }
    }
}
