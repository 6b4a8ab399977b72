//! The list of subscriptions, with the streams and pollers among them.

use super::{Inspector, filters};
use crate::access::Account;
use crate::error::OperationError;
use crate::protocol::{Mode, Position, Reason, json};
use crate::report::{self, Page, Paging, State, StateFilter, SubscriptionFilter};
use crate::store::{End, Health, Key, Listed, Search, StoreError};
use crate::time::WallTime;

impl Inspector {
    pub(crate) async fn subscriptions(
        &self,
        filter: &SubscriptionFilter,
        paging: &Paging,
    ) -> Result<Page<report::Subscription>, OperationError> {
        let (limit, [mut before, mut before_consumer]) = (paging.limit()?, paging.place()?);
        let search = Search {
            principal: filter.principal.clone(),
            principal_contains: filters::text("principalContains", &filter.principal_contains)?,
            tenant: filters::tenant(&filter.tenant)?,
            name: filter.name.clone(),
            state: filter.state.unwrap_or(StateFilter::Live),
            event_id: None,
            before: Key(before),
            limit: limit + 1,
        };
        self.save_progress().await;
        let (mut consumers, mut stored) = (Vec::new(), Vec::new());
        if filter.mode != Some(Mode::Webhook) {
            consumers = self
                .consumers(&search, filter.name.clone().map(|it| vec![it]))
                .await?;
            consumers.retain(|it| {
                it.order() < before_consumer && filter.mode.is_none_or(|mode| mode == it.mode)
            });
        }
        if filter.mode.is_none_or(|mode| mode == Mode::Webhook) {
            stored = self.store.search(search).await?;
        }

        // Both lists are newest first. The page takes the newer head in turn, and `next` has a place in each.
        let places = Vec::from_iter(stored.iter().map(|it| (it.created_at, it.stored.key)));
        let mut webhooks = places
            .into_iter()
            .zip(self.with_health(stored).await?)
            .peekable();
        let (mut consumers, mut items) = (consumers.into_iter().peekable(), Vec::new());
        while items.len() < limit {
            let newest_webhook = webhooks.peek().map(|((created_at, _), _)| *created_at);
            if let Some(consumer) = consumers.next_if(|it| Some(it.created_at) >= newest_webhook) {
                before_consumer = consumer.order();
                items.push(consumer.describe());
            } else if let Some(((_, key), webhook)) = webhooks.next() {
                before = key.0;
                items.push(webhook);
            } else {
                break;
            }
        }
        let has_more = webhooks.peek().is_some() || consumers.peek().is_some();
        Ok(Page {
            items: self.with_watches(items).await?,
            next: has_more.then(|| format!("{before}.{before_consumer}")),
        })
    }

    /// Returns an account's newest subscriptions, each with the position after which its deliveries began.
    pub(crate) async fn subscriptions_of(
        &self,
        account: &Account,
        name: Option<&str>,
        state: StateFilter,
        limit: usize,
    ) -> Result<Vec<(Position, report::Subscription)>, StoreError> {
        let mut search = Search {
            principal: Some(account.principal.to_string()),
            principal_contains: None,
            tenant: account.tenant.clone(),
            name: name.map(Into::into),
            state,
            event_id: None,
            before: Key(i64::MAX),
            limit,
        };
        self.save_progress().await;
        let mut own = Vec::new();
        // For an account with no tenant, the search also finds its namesakes in every tenant.
        while own.len() < limit {
            let found = self.store.search(search.clone()).await?;
            let last = found.get(limit - 1).map(|it| it.stored.key);
            let is_own = |it: &Listed| it.stored.params.tenant == account.tenant;
            own.extend(found.into_iter().filter(is_own));
            let Some(last) = last else { break };
            search.before = last;
        }
        own.truncate(limit);
        let starts = Vec::from_iter(own.iter().map(|it| it.stored.start));
        let mut all = Vec::from_iter(starts.into_iter().zip(self.with_health(own).await?));
        let consumers = self
            .consumers(&search, name.map(|it| vec![it.into()]))
            .await?;
        let consumers = consumers
            .into_iter()
            .filter(|it| it.tenant == account.tenant);
        all.extend(consumers.map(|it| (it.start(), it.describe())));
        all.sort_by(|(_, one), (_, other)| other.created_at.cmp(&one.created_at));
        let (starts, described): (Vec<_>, Vec<_>) = all.into_iter().take(limit).unzip();
        Ok(starts
            .into_iter()
            .zip(self.with_watches(described).await?)
            .collect())
    }

    async fn with_health(
        &self,
        found: Vec<Listed>,
    ) -> Result<Vec<report::Subscription>, StoreError> {
        let live = found
            .iter()
            .filter(|listed| listed.end.is_none())
            .map(|listed| listed.stored.key);
        let health = self.peers.health(live.collect()).await?;
        let described = found
            .into_iter()
            .map(|listed| describe(health.get(&listed.stored.key), listed));
        Ok(described.collect())
    }

    async fn with_watches(
        &self,
        mut described: Vec<report::Subscription>,
    ) -> Result<Vec<report::Subscription>, StoreError> {
        let subscribers = described.iter().map(|it| {
            (
                &*it.principal,
                it.tenant.as_deref(),
                &*it.name,
                &it.arguments,
            )
        });
        let watches = self.watches(subscribers.collect()).await?;
        for (subscription, watches) in described.iter_mut().zip(watches) {
            subscription.watches = watches;
        }
        Ok(described)
    }
}

fn describe(
    health: Option<&Health>,
    Listed {
        stored,
        created_at,
        queue,
        end,
        delivered_at,
        delivered_id,
        deliveries,
        failures,
        refusing_since,
        last_http_status,
        ..
    }: Listed,
) -> report::Subscription {
    let (params, queue) = (stored.params, queue.unwrap_or_default());
    let mut health = *health.unwrap_or(&queue.health);
    // The store may not have the latest success yet.
    if health.failed_since.is_none() && health.delivered_at < refusing_since {
        (health.failed_since, health.last_error) = (refusing_since, Some(Reason::Http4xx));
    }
    report::Subscription {
        id: params.id,
        mode: Mode::Webhook,
        principal: params.principal,
        tenant: params.tenant.map(Into::into),
        scopes: params.scopes,
        credential: params.credential,
        name: params.name,
        arguments: json::parse(&params.arguments),
        url: params.url,
        dialect: json::word(params.dialect),
        state: match (end, queue.suspended_at, health.failed_since) {
            (Some(_), ..) => State::Ended,
            _ if stored.paused.is_some() => State::Paused,
            (_, Some(_), _) => State::Suspended,
            (.., Some(_)) => State::Failing,
            _ => State::Healthy,
        },
        created_at: created_at.rfc3339(),
        last_seen_at: None,
        expires_at: params.expires_at.map(WallTime::rfc3339),
        ended_at: end.map(|End { at, .. }| at.rfc3339()),
        ending: end.map(|End { end_reason, .. }| json::word(end_reason)),
        pause_reason: stored.paused.filter(|_| end.is_none()).map(json::word),
        last_delivery_at: health.delivered_at.max(delivered_at).map(WallTime::rfc3339),
        last_event_id: delivered_id,
        deliveries: deliveries.unsigned_abs(),
        failures: failures.unsigned_abs(),
        last_error: health.last_error.map(json::word),
        last_http_status: health.failed_since.and(last_http_status),
        failed_since: health.failed_since.map(WallTime::rfc3339),
        watches: Vec::new(),
    }
}
