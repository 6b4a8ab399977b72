//! Asks the authorizer and caches its answers. Identical questions share one call, and concurrent calls are limited.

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

/// The most answers in the cache. A key is an account and a hash, so a full cache takes about 25 MiB.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// How many principals' revocations are remembered one by one. The next revocation empties the whole cache instead.
const REVOCATIONS: usize = 10_000;
/// The most questions in flight. A hook that takes 200 ms still gives 1,200 answers a second.
const AT_ONCE: usize = 384;
/// How long to wait for an answer. An authorizer that never answers would otherwise keep its permit for ever.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) enum Question<'a> {
    /// May the caller subscribe with these arguments? They are canonical JSON.
    Subscribe(&'a str),
    /// May the caller see this resource? It is canonical JSON.
    See(&'a str),
}

/// Who is asking, which decides whether a cached answer will do and how long to wait in line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requester {
    /// A caller that is being admitted, as at a subscribe or at the start of a poll. It never gets a cached answer.
    Applicant,
    /// A request for events. Its client is waiting, so its wait for a permit has a time limit.
    Reader,
    /// A delivery, which waits for a permit however long that takes.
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
    /// For each revoked principal, the generation of its latest revocation. Answers from before that are invalid.
    revoked: HashMap<Arc<str>, u64>,
}

/// The cache entry for one question. All who ask while the question is in flight share the entry, so the
/// authorizer is called once.
#[derive(Default)]
struct Answer {
    generation: u64,
    /// Locked by the requester that is getting the answer. The others wait for this lock.
    asking: Arc<tokio::sync::Mutex<()>>,
    /// The authorizer's answer, and when the question was asked.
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

    /// Returns the answer, if a fresh one is cached.
    pub(super) fn known(&self, selection: &Selection, question: Question<'_>) -> Option<bool> {
        self.entry(selection, question, false)
            .said
            .get()?
            .0
            .clone()
            .ok()
    }

    /// Returns the cached answer, or asks the authorizer. The future is safe to cancel: a call that has begun continues
    /// in its own task, and its answer is cached.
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

    /// Invalidates a principal's answers, including those still in flight. `None` invalidates every
    /// principal's answers.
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

    /// Returns the cache entry for a question. The entry is first replaced by an empty one if it is expired, failed or
    /// invalidated, or if `afresh` is set.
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
    // For a digest, the authorizer is asked about the event type that the digest summarizes.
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
