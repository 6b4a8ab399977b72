//! `check server`: plays a client and its callbacks against a server.
//!
//! All checks run at once, so that their waits overlap. Each check reads as a script: subscribe, wait for a `Cue` (an
//! event that the user's trigger command makes the server emit), and look at what arrived. The trigger for a cue fires
//! once, when every check that asked for that cue is ready.

mod catalog;
mod delivery;
mod inbox;
mod lifecycle;
mod poll;
mod refusals;
mod run;
mod stream;
mod subscribe;
mod triggers;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::net::Listener;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::inbox::Inbox;
use self::run::{Run, Seat};
use self::triggers::Cue;
pub use self::triggers::TriggerFlags;
use super::{About, Report, Stop, Verdict};
use crate::{Client, Mode};

const TABLES: [&[Check]; 7] = [
    catalog::CHECKS,
    subscribe::CHECKS,
    refusals::CHECKS,
    delivery::CHECKS,
    lifecycle::CHECKS,
    poll::CHECKS,
    stream::CHECKS,
];

/// What the user asked for.
pub struct Plan {
    pub event: Option<String>,
    pub arguments: Option<Value>,
    pub secret: Secret,
    pub wait: Option<Duration>,
    pub slow: bool,
    pub has_token: bool,
    /// Whether the server is on this machine, and so can reach our loopback listeners.
    pub is_local: bool,
    pub triggers: TriggerFlags,
}

struct Check {
    name: &'static str,
    expected: &'static str,
    remedy: &'static str,
    /// The delivery mode that the event type must offer, or else the check is skipped. `None` if any mode will do.
    mode: Option<Mode>,
    /// Whether only SEP-3415 requires the behaviour. Such a check is left out when grading as ChatGPT.
    sep_only: bool,
    /// Whether the check can take minutes, and so runs only with `--slow`.
    slow: bool,
    /// The cues whose triggers must not fire until this check is ready for them.
    cues: &'static [Cue],
    run: for<'a> fn(&'a Seat<'a>) -> LocalBoxFuture<'a, Verdict>,
}

/// The default fields of a check. Entries in the tables fill in with `..WEBHOOK`.
const WEBHOOK: Check = Check {
    name: "",
    expected: "",
    remedy: "",
    mode: Some(Mode::Webhook),
    sep_only: false,
    slow: false,
    cues: &[],
    run: |_| unreachable!("every row has a script"),
};

pub async fn grade(
    client: Client,
    plan: Plan,
    (listener, url): (Listener, Url),
    mut report: Report,
    interrupt: CancellationToken,
) -> Result {
    let is_sep = client.dialect == Dialect::Sep3415;
    let checks: Vec<_> = TABLES
        .into_iter()
        .flatten()
        .filter(|check| is_sep || !check.sep_only)
        .collect();
    let names = checks.iter().map(|check| check.name);
    let run = match interrupt
        .run_until_cancelled(Run::start(client, plan, Inbox::serve(listener, url), names))
        .await
    {
        Some(Ok(run)) => run,
        Some(Err(failure)) => return report.abort(failure),
        None => return report.abort("interrupted"),
    };
    let client = if is_sep {
        "a SEP-3415 client"
    } else {
        "ChatGPT"
    };
    let progress = report.begin(
        &format!("Grading as {client}, with {} {}", run.name, run.arguments),
        checks.len(),
    );

    let over = CancellationToken::new();
    // Every check registers its cues before any check starts, so that no trigger fires early.
    let seats: Vec<_> = checks
        .iter()
        .map(|check| (*check, check.seat(&run)))
        .collect();
    let play = async |(check, seat): (&'static Check, Verdict<Seat<'_>>)| {
        let verdict = over
            .run_until_cancelled(async { (check.run)(&seat?).await })
            .await;
        let verdict = verdict.unwrap_or_else(|| Err(Stop::Skip("interrupted".into())));
        run.conclude(check.name, &verdict);
        progress.inc(1);
        progress.set_message(format!("waiting for {}", run.unconcluded().join(", ")));
        (
            About {
                name: check.name,
                expected: check.expected,
                remedy: check.remedy,
            },
            verdict,
        )
    };
    let mut verdicts: FuturesOrdered<_> = seats.into_iter().map(play).collect();
    let collect = async {
        while let Some((about, verdict)) = verdicts.next().await {
            report.add(about, verdict);
        }
        over.cancel();
    };
    let watch_for_interrupt = async {
        interrupt.cancelled().await;
        run.halt().await;
        over.cancel();
    };
    tokio::join!(
        collect,
        over.run_until_cancelled(run.triggers.conduct()),
        over.run_until_cancelled(watch_for_interrupt)
    );

    if let Err(failure) = run.unsubscribe_all().await {
        progress.suspend(|| {
            tracing::warn!(
                "a subscription is left to expire: {}",
                report.mask.failure(failure)
            )
        });
    }
    let outcome = report.finish();
    if interrupt.is_cancelled() {
        Err(Failure::failed("interrupted"))
    } else {
        outcome
    }
}

impl Check {
    /// Registers the check's cues and returns its [`Seat`], or returns the reason to skip the check.
    fn seat<'a>(&self, run: &'a Run) -> Verdict<Seat<'a>> {
        if let Some(mode) = self
            .mode
            .filter(|mode| !mode.is_offered_by(&run.event_type))
        {
            return Err(Stop::Excused(format!(
                "{} does not offer {}; see --event",
                run.name,
                mode.name()
            )));
        }
        if self.slow && !run.plan.slow {
            return Err(Stop::Excused("needs --slow".into()));
        }
        Seat::take(run, self.cues)
    }
}
