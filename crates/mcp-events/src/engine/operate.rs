//! The operator's side of [`Events`].

use super::tenants::{SAY_WHICH, at_most_one};
use super::{Events, redact};
use crate::error::OperationError;
use crate::protocol::Position;
use crate::report::{
    self, Attempt, DeliveryFilter, EventFilter, EventPage, Explanation, ExplanationFilter, Page,
    Paging, Refusal, RefusalFilter, Resendable, Resent, Status, SubscriptionFilter, UsageFilter,
    UsagePage,
};
use crate::store::{GivenUp, Key, Order};

/// The most deliveries that one request sends again.
const MAX_RESENT: usize = 10_000;

impl Events {
    /// The event types in force.
    pub fn event_types(&self) -> Vec<report::EventType> {
        self.engine().catalog().event_types()
    }

    /// Lists the stored events. A search by text has a limit on its work, and the page says if the search reached it.
    pub async fn events(
        &self,
        filter: &EventFilter,
        paging: &Paging,
    ) -> Result<EventPage, OperationError> {
        let engine = self.engine();
        let is_redacted = engine
            .is_list_redacted(filter.redact, &None, &filter.tenant)
            .await?;
        // Whether a search finds an event would tell what its data holds.
        if is_redacted && filter.contains.is_some() {
            return Err(OperationError::Invalid(
                "a redacted list cannot be searched with contains".into(),
            ));
        }
        let mut page = engine.inspector.events(filter, paging).await?;
        if is_redacted {
            page.items.iter_mut().for_each(redact::event);
        }
        // Events can outlive their type, so an unknown type name is an error only if no event was found.
        if page.items.is_empty() && paging.after.is_none() {
            self.engine().check_spelling(filter.name.as_deref(), [])?;
        }
        Ok(page)
    }

    /// Lists the requests and items that were refused, and so never became an event or a subscription. Similar refusals
    /// share a row.
    pub async fn refusals(
        &self,
        filter: &RefusalFilter,
        paging: &Paging,
    ) -> Result<Page<Refusal>, OperationError> {
        let engine = self.engine();
        let (list, reader) = (
            engine.inspector.refusals(filter, paging),
            (&filter.principal, &filter.tenant),
        );
        engine
            .redacted_if(filter.redact, reader, list, redact::refusal)
            .await
    }

    /// Lists webhook subscriptions, streams and pollers.
    pub async fn subscriptions(
        &self,
        filter: &SubscriptionFilter,
        paging: &Paging,
    ) -> Result<Page<report::Subscription>, OperationError> {
        let engine = self.engine();
        let (list, reader) = (
            engine.inspector.subscriptions(filter, paging),
            (&filter.principal, &filter.tenant),
        );
        engine
            .redacted_if(filter.redact, reader, list, redact::subscription)
            .await
    }

    /// Lists the latest attempts, or the deliveries that were given up. Failed attempts are stored, and so is each
    /// subscription's latest success. Earlier successes are only in each node's memory, which holds a limited number.
    pub async fn deliveries(
        &self,
        filter: &DeliveryFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>, OperationError> {
        let engine = self.engine();
        let (list, reader) = (
            engine.inspector.deliveries(filter, paging),
            (&filter.principal, &filter.tenant),
        );
        engine
            .redacted_if(filter.redact, reader, list, redact::attempt)
            .await
    }

    /// Says what became of an event, for each subscription, stream and poller of its type.
    /// `None` if no event with this id is kept.
    pub async fn explanation(
        &self,
        event_id: &str,
        filter: &ExplanationFilter,
        paging: &Paging,
    ) -> Result<Option<Explanation>, OperationError> {
        self.engine()
            .is_redacted(filter.redact, &filter.principal, &filter.tenant)
            .await?;
        self.engine()
            .inspector
            .explain(event_id, filter, paging)
            .await
    }

    /// Lists what each tenant has used, by UTC day.
    ///
    /// The count of events is exact. Attempts are saved about five times a second, so a crash can lose the last
    /// moment's from the counts of deliveries and failures.
    pub async fn usage(
        &self,
        filter: &UsageFilter,
        paging: &Paging,
    ) -> Result<UsagePage, OperationError> {
        self.engine().inspector.usage(filter, paging).await
    }

    /// This node's metrics, in Prometheus's text format.
    pub async fn metrics(&self) -> String {
        self.engine().inspector.scrape().await
    }

    /// Gives the given-up deliveries of live subscriptions a fresh round of attempts, under the same `webhook-id`.
    pub async fn resend(&self, filter: &DeliveryFilter) -> Result<Resent, OperationError> {
        if filter.tenant.is_none() && filter.subscription.is_none() {
            if let Some(principal) = &filter.principal {
                let tenants = self.engine().tenants_of_principal(principal, false).await?;
                at_most_one(&tenants, "principal", SAY_WHICH)?;
            } else if let Some(id) = &filter.event_id {
                at_most_one(
                    &self.engine().tenants_of_event(None, id).await?,
                    "event",
                    SAY_WHICH,
                )?;
            }
        }
        let found = self.given_up(filter, Order::Resending).await?;
        let deliveries = found
            .iter()
            .take(MAX_RESENT)
            .map(|GivenUp { delivery, .. }| (delivery.key, delivery.position));
        let resent = self.engine().peers.resend(deliveries.collect()).await?;
        Ok(Resent {
            resent,
            more: resent < found.len(),
        })
    }

    /// Counts the given-up deliveries that match a filter, by whether [`resend`](Self::resend) could send them. It
    /// sends nothing.
    pub async fn resendable(&self, filter: &DeliveryFilter) -> Result<Resendable, OperationError> {
        let all = Order::NewestFirst(Position::MAX, Key(i64::MAX));
        let found = self.given_up(filter, all).await?;
        let mut counts = Resendable {
            more: found.len() > MAX_RESENT,
            ..Resendable::default()
        };
        for given_up in found.iter().take(MAX_RESENT) {
            if given_up.has_ended {
                counts.ended += 1;
            } else if given_up.is_suspended {
                counts.suspended += 1;
            } else {
                counts.ready += 1;
            }
        }
        Ok(counts)
    }

    async fn given_up(
        &self,
        filter: &DeliveryFilter,
        order: Order,
    ) -> Result<Vec<GivenUp>, OperationError> {
        let engine = &self.engine();
        if filter
            .status
            .is_some_and(|status| status != Status::GivenUp)
        {
            return Err(OperationError::Invalid(
                "only deliveries that were given up can be sent again".into(),
            ));
        }
        engine.check_spelling(filter.name.as_deref(), [])?;
        let filter = engine.inspector.resolve(filter).await?;
        engine.delivery.checkpointer.save().await?;
        Ok(engine.store.given_up(filter, order, MAX_RESENT + 1).await?)
    }
}
