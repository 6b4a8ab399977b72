//! The authorizer's answers: cached, asked once however many wait, and asked only so many at a time.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use super::{Account, Authorizer, Outage, Selection};
use crate::crypto;
use crate::fair::Limiter;
use crate::metrics::HookMetrics;
use crate::protocol::json;

/// A key is a principal and a hash, so this is about 25 MiB when full.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// Revocations that are remembered by principal. One more empties the cache instead.
const REVOCATIONS: usize = 10_000;
/// Questions that are out at once. A hook that takes 200 ms still gives 1,200 answers a second.
const AT_ONCE: usize = 384;
/// For an answer. An authorizer that never gives one would otherwise keep its place for good.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) enum Question<'a> {
    /// With canonical arguments.
    Subscribe(&'a str),
    /// With a canonical resource.
    See(&'a str),
}

/// Who is asking, which decides whether a cached answer will do and how long to wait in line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requester {
    /// A request to be let in. It gets a new answer.
    Applicant,
    /// A request for events, whose client is waiting.
    Reader,
    /// A delivery, which waits its turn however long that takes.
    Sender,
}

pub(super) struct Answers {
    authorizer: Arc<dyn Authorizer>,
    lifetime: Duration,
    cache: Mutex<Cache>,
    limiter: Limiter,
    metrics: HookMetrics,
}

struct Cache {
    answers: LruCache<(Account, String), Arc<Answer>>,
    /// Counts revocations.
    generation: u64,
    /// By principal, the generation before which its answers are void.
    revoked: HashMap<Arc<str>, u64>,
}

/// Shared by all who ask while the question is out, so the authorizer hears it once.
#[derive(Default)]
struct Answer {
    generation: u64,
    /// Held by whoever is getting the answer.
    asking: Arc<tokio::sync::Mutex<()>>,
    /// With when it was asked.
    said: OnceLock<(Result<bool, Outage>, Instant)>,
}

impl Answers {
    pub(super) fn new(
        authorizer: Arc<dyn Authorizer>,
        lifetime: Duration,
        metrics: HookMetrics,
    ) -> Self {
        let cache = Cache {
            answers: LruCache::sparse(CAPACITY),
            generation: 0,
            revoked: HashMap::new(),
        };
        Self {
            authorizer,
            lifetime,
            cache: Mutex::new(cache),
            limiter: Limiter::new(AT_ONCE, TIMEOUT),
            metrics,
        }
    }

    /// The answer, if a fresh one is cached.
    pub(super) fn known(&self, selection: &Selection, question: Question<'_>) -> Option<bool> {
        self.entry(selection, question, false)
            .said
            .get()?
            .0
            .clone()
            .ok()
    }

    /// It may be cancelled. A question that is out then stays out, and its answer is cached.
    pub(super) async fn ask(
        &self,
        selection: &Selection,
        question: Question<'_>,
        requester: Requester,
    ) -> Result<bool, Outage> {
        let answer = self.entry(selection, question, requester == Requester::Applicant);
        let turn = async {
            let asking = answer.asking.clone().lock_owned().await;
            match answer.said.get() {
                Some((said, _)) => Err(said.clone()),
                None => Ok((
                    asking,
                    self.limiter
                        .acquire(selection.caller.account().owner())
                        .await,
                )),
            }
        };
        let turn =
            match requester {
                Requester::Sender => turn.await,
                Requester::Applicant | Requester::Reader => tokio::time::timeout(TIMEOUT, turn)
                    .await
                    .map_err(|_| Outage::new("too many questions are waiting"))?,
            };
        let (asking, permit) = match turn {
            Ok(turn) => turn,
            Err(said) => return said,
        };
        let reply = consult(self.authorizer.clone(), selection, question);
        let metrics = self.metrics.clone();
        let task = tokio::spawn(async move {
            let asked_at = Instant::now();
            let said = reply.await;
            permit.release(said.is_ok());
            metrics.count(said.as_ref().ok().copied());
            answer.said.get_or_init(|| (said.clone(), asked_at));
            drop(asking);
            said
        });
        task.await.map_err(Outage::new)?
    }

    /// Voids a principal's answers, with those that are still on their way. `None` is every principal.
    pub(super) fn forget(&self, principal: Option<&str>) {
        let cache = &mut *self.cache.lock();
        cache.generation += 1;
        if let Some(principal) = principal.filter(|_| cache.revoked.len() < REVOCATIONS) {
            cache.revoked.insert(principal.into(), cache.generation);
        } else {
            cache.answers.clear();
            cache.revoked.clear();
        }
    }

    /// The place for a question's answer. One that can no longer be used is replaced by an empty one.
    fn entry(&self, selection: &Selection, question: Question<'_>, afresh: bool) -> Arc<Answer> {
        let Selection {
            caller, event_type, ..
        } = selection;
        let (kind, about) = match question {
            Question::Subscribe(arguments) => ("subscribe", arguments),
            Question::See(resource) => ("see", resource),
        };
        let hash = crypto::derived_id(&[
            kind,
            event_type.published_name(),
            about,
            &caller.scopes().join(" "),
        ]);

        let Cache {
            answers,
            generation,
            revoked,
        } = &mut *self.cache.lock();
        let empty = || {
            Arc::new(Answer {
                generation: *generation,
                ..Answer::default()
            })
        };
        let answer = answers.get_or_insert_mut((caller.account().clone(), hash), empty);
        let is_invalidated = revoked
            .get(caller.principal())
            .is_some_and(|&since| answer.generation < since);
        let is_stale = answer
            .said
            .get()
            .is_some_and(|(said, at)| said.is_err() || at.elapsed() >= self.lifetime);
        if afresh || is_invalidated || is_stale {
            *answer = empty();
        }
        answer.clone()
    }
}

fn consult(
    authorizer: Arc<dyn Authorizer>,
    selection: &Selection,
    question: Question<'_>,
) -> impl Future<Output = Result<bool, Outage>> + use<> {
    // The app is asked about a digest as about the event type that it sums up.
    let (caller, name) = (
        selection.caller.clone(),
        selection.event_type.published_name().to_owned(),
    );
    let (about, is_subscribe) = match question {
        Question::Subscribe(arguments) => (
            selection.event_type.filters_in(&json::parse(arguments)),
            true,
        ),
        Question::See(resource) => (json::parse(resource), false),
    };
    async move {
        let reply = if is_subscribe {
            authorizer.may_subscribe(&caller, &name, &about)
        } else {
            authorizer.may_see(&caller, &name, &about)
        };
        let said = tokio::time::timeout(TIMEOUT, reply)
            .await
            .unwrap_or_else(|_| Err(Outage::new("timed out")));
        if let Err(cause) = &said {
            tracing::warn!(name, %cause, "the authorization hook gave no answer");
        }
        said
    }
}
