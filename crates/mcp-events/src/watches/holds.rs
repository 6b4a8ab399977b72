//! Starting a selection's watches, and keeping them going.
//!
//! A request first [prepares](Watches::prepare), which may fetch and may refuse. It then takes its place in the log, and
//! only then [holds](Watches::hold). So whatever the watches find comes after that place.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::runner::due_time;
use super::{Watch, Watches};
use crate::access::Selection;
use crate::crypto;
use crate::protocol::{Error, json};
use crate::store::{Hold, NewWatch, POLLERS};
use crate::task::Tasks;
use crate::time::WallTime;

/// How long a hold outlasts a poller's last poll, or a stream whose node has crashed.
const LEASE: Duration = Duration::from_secs(5 * 60);
/// How long a first look may wait for its turn at a busy host.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const NO_STATE: &str = "null";

#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    /// A webhook subscription, by its id. It holds its watches until it ends.
    Subscription {
        id: &'a str,
        is_refresh: bool,
    },
    Stream,
    /// An account's pollers share one lease on a watch.
    Poller,
}

/// Renews a stream's hold, and releases it when dropped.
pub(crate) struct StreamHold(#[expect(dead_code, reason = "it acts when dropped")] DropGuard);

impl Watches {
    /// Checks a selection's arguments, and takes a first look for a holder that begins afresh or has a new watch. A
    /// refresh takes no look, so that nothing outside can make it fail. Returns `None` if there is nothing to store.
    pub(crate) async fn prepare(
        &self,
        selection: &Selection,
        holder: Holder<'_>,
        has_cursor: bool,
    ) -> Result<Option<Hold>, Error> {
        let wanted = selection.watches();
        if wanted.is_empty() {
            return Ok(None);
        }
        let (ids, now) = (
            Vec::from_iter(wanted.iter().map(|(id, _)| id.clone())),
            WallTime::now(),
        );
        let known = self.store.watch_statuses(ids.clone()).await?;
        let is_polled_past = |time| {
            known
                .iter()
                .filter(|it| it.polled_until > Some(time))
                .count()
                == ids.len()
        };
        let (name, until, goes_on) = match holder {
            Holder::Subscription { id, is_refresh } => (id.into(), None, is_refresh),
            Holder::Stream => (crypto::random_id(), Some(now + LEASE), false),
            Holder::Poller if has_cursor && is_polled_past(now + LEASE / 2) => return Ok(None),
            Holder::Poller => (
                POLLERS.into(),
                Some(now + LEASE),
                has_cursor && is_polled_past(now),
            ),
        };
        let restarts = !goes_on && !has_cursor;
        let new = wanted.into_iter().map(|(id, arguments)| {
            let is_new = !goes_on && known.iter().all(|it| it.id != id);
            self.new_watch(selection, id, arguments, restarts || is_new)
        });
        Ok(Some(Hold {
            watches: try_join_all(new).await?,
            holder: name,
            until,
            restarts,
        }))
    }

    /// Stores any new watches, and the hold on all of them.
    pub(crate) async fn hold(&self, hold: Hold) -> Result<(), Error> {
        match self.store.hold(hold, self.limit, WallTime::now()).await? {
            true => Ok(()),
            false => Err(Error::Exhausted {
                limit: "watches",
                max: self.limit,
                retry_after: None,
            }),
        }
    }

    pub(crate) async fn hold_for_stream(
        self: &Arc<Self>,
        mut hold: Hold,
        tasks: &Tasks,
    ) -> Result<StreamHold, Error> {
        self.hold(hold.clone()).await?;
        // What is left is only for renewing the lease, and stays in memory for as long as the stream.
        hold.restarts = false;
        hold.watches
            .iter_mut()
            .for_each(|it| it.state = NO_STATE.into());
        let (watches, closed, own) = (self.clone(), CancellationToken::new(), tasks.clone());
        let guard = closed.clone().drop_guard();
        tasks.spawn("the hold of a stream", async move {
            let pause = || own.unless_stopping(closed.run_until_cancelled(sleep(LEASE / 4)));
            while pause().await.flatten().is_some() {
                hold.until = Some(WallTime::now() + LEASE);
                // After a failure there are more tries before the lease ends.
                drop(watches.hold(hold.clone()).await);
            }
            let ids = hold.watches.into_iter().map(|it| it.id).collect();
            drop(watches.store.release(ids, &hold.holder).await);
        });
        Ok(StreamHold(guard))
    }

    async fn new_watch(
        &self,
        selection: &Selection,
        id: String,
        arguments: Value,
        needs_look: bool,
    ) -> Result<NewWatch, Error> {
        let watcher = self
            .watcher
            .as_ref()
            .ok_or(Error::Unavailable("The watcher"))?;
        let (account, name) = (
            selection.caller.account(),
            selection.event_type.published_name(),
        );
        let mut watch = Watch {
            principal: account.principal.to_string(),
            name: name.into(),
            arguments,
            state: Value::Null,
            is_restarted: false,
        };
        let url = watcher.url(&watch).map_err(Error::InvalidParams)?;
        let mut new = NewWatch {
            // Watches with no URL are checked in a few large batches, which nodes can share.
            target: url
                .as_ref()
                .map_or_else(|| format!("#{}", &id[..1]), ToString::to_string),
            id,
            account: account.clone(),
            name: name.into(),
            arguments: json::canonical(&watch.arguments),
            state: NO_STATE.into(),
            due: WallTime::now(),
            checked_at: None,
        };
        if needs_look {
            let state = self.store.watch_state(&new.id).await?;
            watch.state = json::parse(state.as_deref().unwrap_or(NO_STATE));
            let visit = timeout(LONGEST_WAIT, self.visits.begin(account, url.as_ref())).await;
            let visit = visit.map_err(|_| Error::Unavailable("A turn to fetch from that host"))?;
            let first = watcher
                .start(&watch, &visit)
                .await
                .map_err(Error::InvalidParams)?;
            (new.state, new.due) = (first.state.to_string(), due_time(first.due));
            new.checked_at = Some(WallTime::now());
        }
        Ok(new)
    }
}
