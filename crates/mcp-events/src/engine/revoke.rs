//! Ending a principal's or a tenant's subscriptions, streams and pollers, on every node.

use serde_json::{Map, Value};

use super::audit::Change;
use super::tenants::{SAY_WHICH_OR_ALL, at_most_one};
use super::{Engine, Events};
use crate::access::Revocation;
use crate::error::OperationError;
use crate::inspect::filters;
use crate::protocol::{Mode, Tenant};
use crate::report;
use crate::routing::ConsumerQuery;
use crate::store::{AccountFilter, EndReason, Key, Search, StoreError, Stored};
use crate::task::to_completion;
use crate::time::WallTime;

/// The most subscriptions that are ended in one write.
const PAGE: usize = 1000;

impl Events {
    /// Ends a principal's subscriptions, streams and pollers, and forgets the authorizer's answers about that principal.
    /// Returns how many ended. No delivery attempt for them starts after this returns. A poller's next poll is refused.
    ///
    /// `name` limits the revocation to one event type, and `arguments` to the subscriptions that have each given
    /// argument. A revocation is not a ban: withdraw the access first, or the client can subscribe again.
    ///
    /// If several tenants have a principal of that name, this fails and ends nothing. Use
    /// [`revoke_matching`](Self::revoke_matching) to name the tenant.
    pub async fn revoke(
        &self,
        principal: &str,
        name: Option<&str>,
        arguments: Option<&Map<String, Value>>,
    ) -> Result<usize, OperationError> {
        self.revoke_matching(&report::Revocation {
            principal: Some(principal.into()),
            name: name.map(Into::into),
            arguments: arguments.cloned(),
            ..Default::default()
        })
        .await
    }

    /// Like [`revoke`](Self::revoke), but can also select a whole tenant, a principal within a tenant, or one
    /// subscription.
    pub async fn revoke_matching(
        &self,
        revocation: &report::Revocation,
    ) -> Result<usize, OperationError> {
        let report::Revocation {
            principal,
            tenant,
            name,
            arguments,
            subscription,
            all_tenants,
        } = revocation.clone();
        let invalid = |problem: &str| Err(OperationError::Invalid(problem.into()));
        if principal.is_none() && tenant.is_none() {
            return invalid("say whose to end, with a principal or a tenant");
        }
        if subscription.is_some() && (name.is_some() || arguments.is_some()) {
            return invalid("give subscription without name or arguments");
        }
        if all_tenants && tenant.is_some() {
            return invalid("give either tenant or allTenants");
        }
        let engine = self.engine();
        let spelling = engine.check_spelling(name.as_deref(), arguments.iter().flat_map(Map::keys));
        // A paused subscription may have an event type or an argument that the catalog lacks for now.
        if spelling.is_err()
            && !engine
                .has_paused(principal.clone(), filters::tenant(&tenant)?)
                .await?
        {
            spelling?;
        }
        if let (Some(principal), None, None, false) =
            (&principal, &tenant, &subscription, all_tenants)
        {
            let tenants = engine.tenants_of_principal(principal, false).await?;
            at_most_one(&tenants, "principal", SAY_WHICH_OR_ALL)?;
        }
        let change = Change::Revocation(revocation.clone());
        let revocation = Revocation {
            principal,
            tenant: filters::tenant(&tenant)?,
            name,
            arguments,
            id: subscription,
        };
        to_completion(async move {
            let ended = match &revocation.id {
                Some(id) if id.starts_with("sub_") => engine.revoke_one(&revocation, id).await,
                Some(_) => engine.revoke_consumers(&revocation).await,
                None => engine.revoke(revocation).await,
            }?;
            engine.audit(change).await;
            Ok(ended)
        })
        .await
    }
}

impl Engine {
    pub(super) async fn revoke(&self, revocation: Revocation) -> Result<usize, StoreError> {
        // Tell the nodes first. After that, no node can grant a subscription on an answer that the hook gave before the
        // revocation, so the scan below misses none.
        let mut ended = self.revoke_consumers(&revocation).await?;
        let accounts = AccountFilter {
            principal: revocation.principal.clone(),
            tenant: revocation.tenant.clone(),
        };
        let mut after = Key::BEFORE_ALL;
        loop {
            let held = self.store.unended(&accounts, after, PAGE).await?;
            let covered = held.iter().filter(|it| self.is_covered(it, &revocation));
            let to_end: Vec<_> = covered.map(|it| (it.key, EndReason::Revoked)).collect();
            ended += to_end.len();
            self.terminator.end(to_end).await?;
            match held.last() {
                Some(last) if held.len() == PAGE => after = last.key,
                _ => return Ok(ended),
            }
        }
    }

    /// Applies a revocation on every node. It ends the streams, and has each poller's next poll refused. Returns how
    /// many streams and pollers that was.
    async fn revoke_consumers(&self, revocation: &Revocation) -> Result<usize, StoreError> {
        let query = ConsumerQuery {
            principal: revocation.principal.clone(),
            tenant: revocation.tenant.clone(),
            ..ConsumerQuery::default()
        };
        let (mut covered, catalog) = (self.peers.consumers(query).await?, self.catalog());
        covered.retain(|it| {
            let event_type = catalog.get(&it.name).map(AsRef::as_ref);
            // A poller that looks stopped may only be slow, as one that cron runs is.
            (it.mode == Mode::Poll || it.open_streams > 0)
                && it.revoked_at.is_none()
                && revocation.id.iter().all(|id| *id == it.id)
                && revocation.covers(&it.caller(), &it.name, &it.arguments, event_type)
        });
        for it in &mut covered {
            (it.revoked_at, it.owes_refusal) = (Some(WallTime::now()), it.mode == Mode::Poll);
        }
        let pollers = covered.iter().filter(|it| it.owes_refusal).count();
        Ok(pollers + self.peers.revoke(revocation, covered).await?)
    }

    async fn has_paused(
        &self,
        principal: Option<String>,
        tenant: Option<Tenant>,
    ) -> Result<bool, StoreError> {
        let search = Search {
            principal,
            principal_contains: None,
            tenant,
            name: None,
            state: report::StateFilter::Paused,
            event_id: None,
            before: Key(i64::MAX),
            limit: 1,
        };
        Ok(!self.store.search(search).await?.is_empty())
    }

    async fn revoke_one(&self, revocation: &Revocation, id: &str) -> Result<usize, StoreError> {
        let _alone = self.locks.one_subscription(id).await;
        let live = self.store.live(id, WallTime::now()).await?;
        let Some(live) = live.filter(|live| self.is_covered(live, revocation)) else {
            return Ok(0);
        };
        self.terminator
            .end(vec![(live.key, EndReason::Revoked)])
            .await?;
        Ok(1)
    }

    fn is_covered(&self, Stored { params, .. }: &Stored, revocation: &Revocation) -> bool {
        let catalog = self.catalog();
        let event_type = catalog.get(&params.name).map(AsRef::as_ref);
        revocation.covers(
            &params.caller(),
            &params.name,
            &params.arguments,
            event_type,
        )
    }
}
