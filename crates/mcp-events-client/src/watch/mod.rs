//! Following event types on any MCP Events server, for `watch` and `channel`.
//!
//! One `follower` for each event type puts what arrives in the `inbox`. A handler takes events from the inbox. An
//! event's cursor is saved in the `state` file only after the handler is done with the event.

pub mod channel;
pub mod exec;
mod follower;
mod inbox;
mod selection;
mod state;
mod webhooks;

use std::time::Duration;

use clap::ValueEnum;
use futures_util::future::join_all;
use http::StatusCode;
use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::mask::Mask;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::follower::{Break, Follower, Progress, accepted};
use self::inbox::{Inbox, Outbox};
pub use self::state::State;
use crate::{CallbackFlags, Client, EXTENSION, Mode};

/// What to follow, and how.
pub struct Watch {
    pub client: Client,
    /// The event types to follow, as names or as patterns with `*`.
    pub names: Vec<String>,
    pub arguments: Value,
    pub mode: Option<Mode>,
    pub cursor: Option<String>,
    /// Whether the user chose the dialect. If not, the server's capabilities decide it.
    pub has_dialect: bool,
    pub callback: CallbackFlags,
    pub secret: Secret,
    pub state: State,
    pub mask: Mask,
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
        let (outbox, inbox) = inbox::new(gathering, self.state.clone(), ended.clone());
        let follow = async {
            let _ending = ended.clone().drop_guard();
            self.follow(outbox, gathering.max_events, &ended).await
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
        outbox: Outbox,
        max_events: usize,
        ended: &CancellationToken,
    ) -> Result {
        let Some(listed) = ended.run_until_cancelled(self.list()).await else {
            return Ok(());
        };
        listed?;
        // With a state file, webhooks are not chosen by default. A webhook is acknowledged when it arrives, so the
        // server's cursor would pass an event that is not yet handled.
        let modes = match (&self.mode, self.state.is_kept()) {
            (Some(mode), _) => std::slice::from_ref(mode),
            (None, true) => &[Mode::Push, Mode::Poll],
            (None, false) => Mode::value_variants(),
        };
        let chosen = selection::choose(
            &self.client.event_types,
            &self.names,
            &self.arguments,
            modes,
        )?;
        if self.cursor.is_some() && chosen.len() > 1 {
            return Err(Failure::usage(
                "--cursor is a place in one event type; for several, use --state",
            ));
        }

        let mut followers = Vec::new();
        for (name, mode) in chosen {
            let cursor = self.state.cursor(&name).or(self.cursor.clone());
            if let Some(cursor) = &cursor {
                self.state.begin(&name, cursor)?;
            }
            let mut client = self.client.clone();
            client.event_types.retain(|it| it["name"] == name);
            let progress = Progress::new(
                name,
                cursor,
                outbox.clone(),
                self.mask.clone(),
                ended.clone(),
            );
            followers.push((
                Follower::new(
                    client,
                    self.arguments.clone(),
                    progress,
                    self.state.clone(),
                    max_events,
                ),
                mode,
            ));
        }
        self.client.event_types = Vec::new();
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
            let secret = &self.secret;
            async move {
                let _ending = ended.clone().drop_guard();
                match webhook {
                    Some(url) => follower.webhook(&url, secret).await,
                    None if mode == Mode::Poll => follower.poll().await,
                    None => follower.push().await,
                }
            }
        };
        join_all(followers.into_iter().map(follow))
            .await
            .into_iter()
            .collect()
    }

    /// Connects and lists the event types. A watch with a saved cursor has worked before, so it keeps retrying while
    /// the server is unreachable. A watch without one fails at once.
    async fn list(&mut self) -> Result {
        let mut backoff = follower::backoff();
        loop {
            match self.try_to_list().await {
                Ok(()) => return Ok(()),
                Err(Break::Lost(failure)) if self.state.has_place() => {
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
