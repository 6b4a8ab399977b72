//! Makes one attempt at one delivery: fetches the event, applies the visibility rule, sends, and records the outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{Cache, Loaded};
use super::digest::{Counting, Digester, Tally};
use super::dispatcher::{Dispatcher, Job};
use super::erased::Erased;
use super::failure_log::FailureLog;
use super::headers::Message;
use super::history::{Entry, History, Sent};
use super::scheduler::{Attempted, Fate, Ticket};
use super::webhook_client::{Posted, WebhookClient};
use crate::access::{Guard, Requester, Verdict};
use crate::catalog::Access;
use crate::diagnostics::Diagnostics;
use crate::fair::CpuThrottle;
use crate::metrics::Metrics;
use crate::protocol::Event;
use crate::report::Status;
use crate::store::{Keys, SavedAttempt};
use crate::task::Tasks;
use crate::time::Now;

/// How long the hook's permission stays valid while a delivery waits for a slot, however short the
/// hook's cache time is.
const CLEARANCE: Duration = Duration::from_secs(1);
/// The size in bytes above which signing and encrypting the body is most of an attempt's work.
const LARGE_EVENT: usize = 32 << 10;

pub(super) struct Sender {
    /// Throttles the sending of large events. Otherwise each step of every other task could wait while hundreds of
    /// large bodies are signed.
    pub(super) large_events: CpuThrottle,
    pub(super) cache: Arc<Cache>,
    pub(super) erased: Arc<Erased>,
    pub(super) digester: Digester,
    pub(super) guard: Arc<Guard>,
    pub(super) keys: Arc<Keys>,
    pub(super) webhook_client: Arc<WebhookClient>,
    pub(super) history: Arc<History>,
    pub(super) diagnostics: Arc<Diagnostics>,
    pub(super) failures: Arc<FailureLog>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) tasks: Tasks,
}

/// How far an attempt got.
enum Reached {
    /// The request was sent, or sending failed because the callback could not be reached.
    Callback {
        outcome: Attempted,
        event: Arc<Event>,
        sent: Sent,
    },
    /// No request was made, for example because the event is hidden or the delivery was postponed.
    Nothing(Attempted),
}

impl Sender {
    /// Makes one attempt and reports its outcome to the scheduler. Returns the next job for this task, if the end of
    /// this attempt makes room for one.
    pub(super) async fn attempt(&self, dispatcher: &Dispatcher, job: Job) -> Option<Job> {
        let Job { mut ticket, event } = job;
        let reached = match self.prepare(dispatcher, &mut ticket, event).await {
            Ok(event) => self.send(dispatcher, &ticket, event).await,
            Err(outcome) => Reached::Nothing(outcome),
        };
        let (outcome, event, sent) = match reached {
            Reached::Callback {
                outcome,
                event,
                sent,
            } => (outcome, event, sent),
            Reached::Nothing(outcome) => {
                return dispatcher
                    .update_keeping_one(|scheduler, now| scheduler.settle(ticket, &outcome, now))
                    .1;
            }
        };

        let (subscription, number) = (ticket.subscription.clone(), ticket.picked.spent + 1);
        let ((fate, at), next) = dispatcher.update_keeping_one(|scheduler, now| {
            (scheduler.settle(ticket, &outcome, now), now.wall)
        });
        let cause = outcome.into_cause();
        let (status, retry_at) = match fate {
            _ if cause.is_none() => (Status::Delivered, None),
            Some(Fate::RetryIn(wait)) => (Status::Failed, Some(at + wait)),
            _ => (Status::GivenUp, None),
        };
        self.record(Entry {
            subscription,
            event,
            number,
            sent,
            status,
            at,
            cause,
            retry_at,
        });
        next
    }

    /// Returns the ticket's event if it should be sent now. Otherwise `Err` holds the outcome to report for the ticket.
    async fn prepare(
        &self,
        dispatcher: &Dispatcher,
        ticket: &mut Ticket,
        cached: Option<Arc<Event>>,
    ) -> Result<Arc<Event>, Attempted> {
        if ticket.digest.is_some() {
            return Box::pin(self.prepare_digest(dispatcher, ticket)).await;
        }
        let event = match cached {
            Some(event) => event,
            None => Box::pin(self.load(dispatcher, ticket)).await?,
        };
        let selection = &ticket.subscription.selection;
        match self
            .guard
            .known_verdict(selection, &event, ticket.is_matched)
        {
            Some(verdict) => obey(verdict, dispatcher, ticket)?,
            None if is_cleared(ticket) => {}
            None => Box::pin(self.ask_hook(dispatcher, ticket, &event)).await?,
        }
        if ticket.is_live {
            Ok(event)
        } else {
            Err(Attempted::Postponed)
        }
    }

    async fn load(
        &self,
        dispatcher: &Dispatcher,
        ticket: &mut Ticket,
    ) -> Result<Arc<Event>, Attempted> {
        match self.cache.load(ticket.picked.position).await {
            Ok(Loaded::Event(event)) => {
                dispatcher.update(|scheduler, _| scheduler.weigh(ticket, event.size()));
                Ok(event)
            }
            Ok(Loaded::Trimmed(_)) => Err(Attempted::Trimmed),
            Err(_) => Err(Attempted::Postponed),
        }
    }

    async fn prepare_digest(
        &self,
        dispatcher: &Dispatcher,
        ticket: &mut Ticket,
    ) -> Result<Arc<Event>, Attempted> {
        if !ticket.is_live {
            return Err(Attempted::Postponed);
        }
        let event_type = &ticket.subscription.selection.event_type;
        let may_be_used = is_cleared(ticket) || !matches!(event_type.access, Access::Hook { .. });
        let counted = ticket.digest.as_ref().and_then(|it| it.tally.clone());
        let tally = match counted {
            Some(tally) if may_be_used && Arc::ptr_eq(&tally.event_type, event_type) => tally,
            _ => self.count(dispatcher, ticket).await?,
        };
        dispatcher.update(|scheduler, _| scheduler.weigh(ticket, tally.size()));
        Ok(Arc::new(
            self.digester
                .assemble(&tally, &ticket.subscription.selection)
                .await?,
        ))
    }

    async fn count(
        &self,
        dispatcher: &Dispatcher,
        ticket: &mut Ticket,
    ) -> Result<Arc<Tally>, Attempted> {
        let requester = step_aside(dispatcher, ticket);
        let counting = Counting {
            dispatcher,
            subscription: &ticket.subscription,
            through: ticket.picked.position,
            matches: ticket.digest.as_ref().and_then(|it| it.matches.clone()),
            requester,
        };
        let tally = self.tasks.unless_stopping(self.digester.tally(&counting));
        let tally = Arc::new(tally.await.ok_or(Attempted::Postponed)??);
        if let Some(digest) = &mut ticket.digest {
            digest.tally = Some(tally.clone());
        }
        if requester == Requester::Sender {
            return Err(Attempted::Cleared);
        }
        Ok(tally)
    }

    async fn ask_hook(
        &self,
        dispatcher: &Dispatcher,
        ticket: &mut Ticket,
        event: &Arc<Event>,
    ) -> Result<(), Attempted> {
        let requester = step_aside(dispatcher, ticket);
        let verdict = self
            .tasks
            .unless_stopping(
                self.guard
                    .judge(&ticket.subscription.selection, event, requester),
            )
            .await;
        let Some(Ok(verdict)) = verdict else {
            return Err(Attempted::Postponed);
        };
        obey(verdict, dispatcher, ticket)?;
        if requester == Requester::Reader {
            return Ok(());
        }
        self.cache.insert(event.clone(), Some(1));
        Err(Attempted::Cleared)
    }

    async fn send(&self, dispatcher: &Dispatcher, ticket: &Ticket, event: Arc<Event>) -> Reached {
        let Ticket {
            subscription,
            watermark,
            ..
        } = ticket;
        let Some(target) = &subscription.target else {
            return Reached::Nothing(Attempted::Postponed);
        };
        if event.size() > LARGE_EVENT {
            self.large_events.wait(event.size()).await;
        }
        let webhook_id = target.webhook_id(&event, &self.keys);
        let message = Message {
            webhook_id: &webhook_id,
            traceparent: event.traceparent.as_deref(),
        };
        let body = || subscription.body(&event, *watermark, &self.keys);
        let is_wanted = || connected(dispatcher, ticket) && !self.erased.invalidates(&event);
        let began = Instant::now();
        let Posted { signed_at, reply } = self
            .webhook_client
            .post(target, message, body, is_wanted)
            .await;
        let (outcome, http_status) = match reply {
            Ok(Some(response)) => (Attempted::of_reply(&response), Some(response.status())),
            Ok(None) => return Reached::Nothing(Attempted::Postponed),
            Err(failure) => (Attempted::of_failure(failure), None),
        };
        let sent = Sent {
            watermark: *watermark,
            signed_at,
            took: began.elapsed(),
            http_status,
        };
        Reached::Callback {
            outcome,
            event,
            sent,
        }
    }

    fn record(&self, entry: Entry) {
        self.metrics.attempts[entry.status as usize].inc();
        self.metrics
            .attempt_duration
            .observe(entry.sent.took.as_secs_f64());
        match (&entry.cause, &entry.subscription.target) {
            (None, target) => {
                let latency = entry.at.since(entry.event.received_at);
                self.metrics.delivery_latency.observe(latency.as_secs_f64());
                tracing::debug!(
                    subscription = target.as_ref().map(|it| &*it.id),
                    event = %entry.event.id,
                    traceparent = entry.event.traceparent,
                    attempt = entry.number,
                    "delivered",
                );
            }
            (Some(cause), Some(target)) if self.failures.admits(&target.callback.origin, cause) => {
                let next = match entry.retry_at {
                    Some(at) => format!("retrying in {:?}", at.since(entry.at)),
                    None => "giving up".into(),
                };
                tracing::warn!(
                    subscription = %target.id,
                    event = %entry.event.id,
                    traceparent = entry.event.traceparent,
                    origin = %target.callback.origin,
                    attempt = entry.number,
                    "delivery failed: {cause}; {next}",
                );
            }
            (Some(_), _) => {}
        }
        self.remember(entry);
    }

    fn remember(&self, entry: Entry) {
        let subscription = entry.subscription.clone();
        let (position, number, at) = (entry.event.position, entry.number, entry.at);
        let (sent, cause, retry_at) = (entry.sent, entry.cause.clone(), entry.retry_at);
        let Some(id) = self.history.push(entry) else {
            return;
        };
        let attempt = SavedAttempt {
            id,
            key: subscription.key,
            position,
            number,
            at,
            took: sent.took,
            http_status: sent.http_status.map(Into::into),
            cause,
            retry_at,
        };
        let tenant = subscription.selection.caller.account().tenant.as_ref();
        self.diagnostics.attempted(tenant, attempt);
    }
}

/// Tells the scheduler that the attempt has its connection, and returns true if the attempt may still be sent. Most
/// attempts only need to read the scheduler, which avoids the search for further work that every update makes.
fn connected(dispatcher: &Dispatcher, ticket: &Ticket) -> bool {
    if ticket.limits_connecting() {
        return dispatcher.update(|scheduler, now| scheduler.connected(ticket, now));
    }
    let key = ticket.subscription.key;
    dispatcher.read(|scheduler| scheduler.live(key, Now::read()).is_some())
}

fn is_cleared(ticket: &Ticket) -> bool {
    let cleared_at = ticket.picked.cleared_at;
    cleared_at.is_some_and(|at| at.elapsed() < CLEARANCE)
}

/// Releases the ticket's slot before a wait, so that a slow hook or a long digest holds up no other delivery. Returns
/// the kind of requester that the delivery should ask the hook as.
///
/// If the hook's answer expired while the delivery waited for a slot, the delivery keeps the slot and asks again.
/// Otherwise it might never have a slot and a valid answer at the same time. It then asks as a
/// [reader](Requester::Reader), whose wait has a time limit.
fn step_aside(dispatcher: &Dispatcher, ticket: &mut Ticket) -> Requester {
    if ticket.picked.cleared_at.is_some() {
        return Requester::Reader;
    }
    dispatcher.update(|scheduler, now| scheduler.wait_for_hook(ticket, now));
    Requester::Sender
}

fn obey(verdict: Verdict, dispatcher: &Dispatcher, ticket: &Ticket) -> Result<(), Attempted> {
    match verdict {
        Verdict::Visible => Ok(()),
        Verdict::Hidden => Err(Attempted::Withheld),
        Verdict::Revoked => {
            dispatcher.update(|scheduler, _| scheduler.refused(ticket.subscription.key));
            Err(Attempted::Postponed)
        }
    }
}
