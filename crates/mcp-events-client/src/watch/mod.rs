//! Following event types on any MCP Events server, for `watch` and `channel`.
//!
//! One `follower` for each subscription puts what arrives in the `inbox`. A handler takes events from the inbox. An
//! event's cursor is saved in the `state` file only after the handler is done with that event and all earlier ones.

pub mod channel;
mod dead_letters;
mod default_place;
pub mod exec;
mod follower;
mod inbox;
mod report;
mod retries;
mod selection;
mod state;
mod wanted;
mod watermark;
mod webhooks;

use std::collections::HashMap;
use std::time::Duration;

use clap::ValueEnum;
use futures_util::future::join_all;
use http::StatusCode;
use jiff::Timestamp;
use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::mask::Mask;
use mcp_events_util::terminal::plain;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::dead_letters::DeadLetters;
pub use self::default_place::default_state_file;
use self::follower::{Break, Follower, Progress, Seen, accepted};
use self::inbox::{Inbox, Sender};
use self::selection::Subscription;
use self::state::Place;
pub use self::state::State;
pub use self::wanted::{Arguments, Wanted};
use crate::{CallbackFlags, Client, EXTENSION, Mode};

/// What to follow, and how.
pub struct Watch {
    pub client: Client,
    pub wanted: Vec<Wanted>,
    pub mode: Option<Mode>,
    pub start: Start,
    /// Whether to finish once the events that are waiting on the server have been handled.
    pub once: bool,
    /// Whether the user chose the dialect. If not, the server's capabilities decide it.
    pub has_dialect: bool,
    pub callback: CallbackFlags,
    pub secret: Secret,
    pub state: State,
    /// Whether the user named the state file. If so, its place comes before a cursor, and every event type must be
    /// followed in a mode that can keep a place.
    pub is_state_named: bool,
    pub mask: Mask,
}

/// Where the watch starts.
pub enum Start {
    /// At the saved place, or from now if there is none.
    Saved,
    Cursor(String),
    Now,
    Time(Timestamp),
}

/// How events are batched for the handler: a batch is ready `wait` after its first event, or when it is full.
#[derive(Clone, Copy)]
pub struct Gathering {
    pub wait: Duration,
    pub max_events: usize,
}

impl Watch {
    /// Runs until `stop`, a failure, or the end of the handler.
    pub async fn run(
        self,
        gathering: Gathering,
        stop: &CancellationToken,
        handle: impl AsyncFnOnce(Inbox) -> Result,
    ) -> Result {
        let ended = stop.child_token();
        let (sender, inbox) = inbox::new(gathering, self.state.clone(), ended.clone());
        let follow = async {
            let followed = self.follow(sender, gathering.max_events, &ended).await;
            followed.inspect_err(|_| ended.cancel())
        };
        let handle = async {
            let _ending = ended.clone().drop_guard();
            handle(inbox).await
        };
        let (followed, handled) = tokio::join!(follow, handle);
        followed.and(handled)
    }

    async fn follow(
        mut self,
        sender: Sender,
        max_events: usize,
        ended: &CancellationToken,
    ) -> Result {
        let followers = self.followers(&sender, max_events, ended);
        let Some(followers) = ended.run_until_cancelled(followers).await.transpose()? else {
            return Ok(());
        };
        let by_webhook = followers.iter().filter(|(_, mode)| *mode == Mode::Webhook);
        let event_types = Vec::from_iter(by_webhook.map(|(follower, _)| follower.progress.clone()));
        let mut urls = webhooks::serve(&self.callback, &self.secret, event_types)
            .await?
            .into_iter();

        let follow = |(follower, mode): (Follower, Mode)| {
            let webhook = if mode == Mode::Webhook {
                urls.next()
            } else {
                None
            };
            let (secret, once, reporter) = (&self.secret, self.once, follower.reporter(mode));
            let follow = async move {
                match webhook {
                    Some(url) => follower.webhook(&url, secret).await,
                    None if mode == Mode::Poll => follower.poll().await,
                    None => follower.push().await,
                }
            };
            async move {
                let followed = tokio::select! {
                    followed = follow => followed,
                    never = reporter.run(), if !once => never,
                };
                if once && followed.is_ok() {
                    ended.run_until_cancelled(reporter.report_once()).await;
                }
                followed.inspect_err(|_| ended.cancel())
            }
        };
        join_all(followers.into_iter().map(follow))
            .await
            .into_iter()
            .collect()
    }

    /// Chooses the subscriptions, saves where each starts, and returns a follower for each.
    async fn followers(
        &mut self,
        sender: &Sender,
        max_events: usize,
        ended: &CancellationToken,
    ) -> Result<Vec<(Follower, Mode)>> {
        self.list().await?;
        let listed = std::mem::take(&mut self.client.event_types);
        let chosen = selection::choose(&listed, &self.wanted, self.modes())?;
        if matches!(self.start, Start::Cursor(_)) && chosen.len() > 1 {
            return Err(Failure::usage(
                "--cursor is a place in one event type; for several, use --state or --since",
            ));
        }
        let identities = chosen
            .iter()
            .map(|it| (&*it.name, &*it.arguments.fingerprint));
        let places = self.state.places(&Vec::from_iter(identities));

        // Every cursor is found before any is saved, so a `--since` that fails leaves the file as it was.
        let mut starts = Vec::new();
        for (subscription, place) in chosen.into_iter().zip(places) {
            // A webhook is acknowledged when it arrives, so the server's cursor passes events that are not yet handled.
            let place = if subscription.mode == Mode::Webhook {
                if place.is_kept() {
                    let name = plain(&subscription.name);
                    tracing::warn!(
                        "{name} comes by webhook, so no place is kept for it, and its events are missed while the watch is not running"
                    );
                }
                Place::default()
            } else {
                place
            };
            let mut client = self.client.clone();
            client.event_types.extend(
                listed
                    .iter()
                    .find(|it| it["name"] == subscription.name)
                    .cloned(),
            );
            client.exact_arguments = Some(subscription.arguments.exact.clone());
            let cursor = self.first_cursor(&client, &subscription, &place).await?;
            starts.push((subscription, client, place, cursor));
        }
        let new = starts
            .iter()
            .filter(|(_, _, place, cursor)| place.is_kept() && cursor.is_none());
        if starts.iter().any(|(_, _, place, _)| place.is_kept()) {
            self.announce_new_places(new.map(|(subscription, ..)| &*subscription.name).collect());
        }

        let (mut followers, mut seen) = (Vec::new(), HashMap::<String, Seen>::new());
        for (
            Subscription {
                name,
                arguments,
                mode,
            },
            client,
            place,
            cursor,
        ) in starts
        {
            place.reset(cursor.as_deref())?;
            let outbox = sender.outbox(&name, &place.key);
            let seen = seen.entry(name.clone()).or_default().clone();
            let progress =
                Progress::new(name, cursor, seen, outbox, self.mask.clone(), ended.clone());
            let follower = Follower::new(
                client,
                arguments.value,
                progress,
                place,
                max_events,
                self.once,
            );
            followers.push((follower, mode));
        }
        Ok(followers)
    }

    /// Returns the modes that may be used, best first, and what to tell the user about an event type that has none.
    fn modes(&self) -> (&[Mode], &'static str) {
        match &self.mode {
            Some(mode) => (std::slice::from_ref(mode), "see --mode"),
            // Only a poll says when nothing more is waiting.
            None if self.once => (&[Mode::Poll], "--once needs poll"),
            None if self.is_state_named => {
                (&[Mode::Push, Mode::Poll], "--state needs push or poll")
            }
            None => (Mode::value_variants(), "see --mode"),
        }
    }

    /// Returns the cursor that a subscription starts from, or `None` to start from now.
    async fn first_cursor(
        &self,
        client: &Client,
        subscription: &Subscription,
        place: &Place,
    ) -> Result<Option<String>> {
        let Subscription {
            name, arguments, ..
        } = subscription;
        Ok(match &self.start {
            Start::Saved => place.resume(),
            Start::Cursor(cursor) if self.is_state_named => place.resume().or(Some(cursor.clone())),
            Start::Cursor(cursor) => Some(cursor.clone()),
            Start::Now => None,
            Start::Time(time) => {
                let cursor = follower::cursor_at(client, name, &arguments.value, *time).await;
                Some(cursor.map_err(|failure| self.mask.failure(failure))?)
            }
        })
    }

    /// Tells the user which event types have no saved place, and where the place is kept.
    fn announce_new_places(&self, mut names: Vec<&str>) {
        let Some(path) = self.state.path().map(|path| path.display()) else {
            return;
        };
        names.dedup();
        if names.is_empty() || matches!(self.start, Start::Now) {
            tracing::info!("the place is kept in {path}");
        } else {
            tracing::info!(
                "starting from now at a new place for {}, kept in {path}; to get earlier events, give --since",
                plain(&names.join(", "))
            );
        }
    }

    /// Connects and lists the event types. A watch with a saved cursor has worked before, so it keeps retrying while
    /// the server is unreachable. A watch without one fails at once, and so does one with `--once`.
    async fn list(&mut self) -> Result {
        let mut backoff = follower::backoff();
        loop {
            match self.try_to_list().await {
                Ok(()) => return Ok(()),
                Err(Break::Lost(failure)) if self.state.has_place() && !self.once => {
                    tracing::warn!("{}; trying again", self.mask.failure(failure));
                    sleep(backoff.next_pause_with_jitter()).await;
                }
                Err(Break::Lost(failure) | Break::Refused(failure)) => {
                    return Err(self.mask.failure(failure));
                }
            }
        }
    }

    async fn try_to_list(&mut self) -> std::result::Result<(), Break> {
        let greeting = match self.client.connect().await {
            Ok(greeting) => greeting,
            // The error from `connect` does not say whether the token was refused, so ask again to see the status.
            Err(failure) => match self
                .client
                .call("server/discover", serde_json::json!({}))
                .await
            {
                Ok(again)
                    if matches!(
                        again.status,
                        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
                    ) =>
                {
                    return Err(Break::Refused(failure));
                }
                _ => return Err(Break::Lost(failure)),
            },
        };
        if !self.has_dialect
            && greeting.answer["result"]["capabilities"]["extensions"]
                .get(EXTENSION)
                .is_none()
        {
            self.client.dialect = Dialect::ChatGpt;
        }
        accepted(&self.client.list().await.map_err(Break::Lost)?).map(drop)
    }
}
