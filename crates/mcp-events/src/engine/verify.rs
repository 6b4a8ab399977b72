//! Verifying that a callback wants deliveries, before it gets any.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Host;

use super::Engine;
use crate::access::{Account, Caller};
use crate::crypto;
use crate::delivery::Message;
use crate::delivery::Target;
use crate::diagnostics::NewRefusal;
use crate::egress::Failure;
use crate::protocol::{CallbackUrl, Error, Reason};
use crate::report::RefusalKind;
use crate::time::WallTime;

/// How long a successful verification stays valid. Using the callback does not extend that time.
pub(super) const VERIFICATION_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MINUTE: Duration = Duration::from_secs(60);
/// Once a host has failed this many challenges in a minute, it gets no more from principals whose challenges are
/// failing.
const FAILURES_PER_HOST: usize = 30;
const TRACKED: NonZeroUsize = NonZeroUsize::new(50_000).unwrap();
/// The first words of the refusal that a failed challenge leaves.
const CHALLENGE: &str = "the challenge to";

/// Returns the part of a refusal's cause that its subscriber may read. The details of a failed challenge are cut off,
/// since they would let the subscriber probe other hosts.
pub(super) fn without_details(cause: &str) -> &str {
    match cause.split_once(": ") {
        Some((summary, _)) if cause.starts_with(CHALLENGE) => summary,
        _ => cause,
    }
}

impl Engine {
    pub(super) async fn verify(
        &self,
        caller: &Caller,
        began: WallTime,
        name: &str,
        target: &Target,
    ) -> Result<(), Error> {
        let (principal, host) = (caller.account(), &target.callback.origin.host);
        self.challenges.admit(
            principal,
            host,
            self.settings.challenges_per_minute,
            Instant::now(),
        )?;
        let may_skip = self.settings.receiver_documents && target.dialect.knows_receiver_document();
        if may_skip && self.is_declared(&target.callback).await {
            return Ok(());
        }
        self.challenge(target).await.map_err(|failure| {
            self.challenges.failed(principal, host, Instant::now());
            self.metrics.failed_challenges.inc();
            tracing::warn!(principal = ?caller.principal(), origin = %target.callback.origin, "a challenge failed: {}", failure.cause);
            let (origin, outcome) = (&target.callback.origin, failure.reason.describe());
            let cause = format!("{CHALLENGE} {origin} failed, as the callback {outcome}: {}", failure.cause);
            self.record_refused_request(caller, began, Some(name), &cause);
            Error::Callback(failure.reason)
        })
    }

    /// Records that a request to subscribe, stream or poll was refused, unless its caller has been erased meanwhile.
    pub(crate) fn record_refused_request(
        &self,
        caller: &Caller,
        began: WallTime,
        name: Option<&str>,
        cause: &str,
    ) {
        if self.delivery.erased.has_removed(caller, began) {
            return;
        }
        self.diagnostics.refused(&NewRefusal {
            principal: Some(caller.principal()),
            tenant: caller.tenant(),
            name,
            ..NewRefusal::new(RefusalKind::Subscribe, cause)
        });
    }

    async fn challenge(&self, target: &Target) -> Result<(), Failure> {
        let challenge = crypto::random_id();
        let body = json!({ "type": "verification", "challenge": challenge }).to_string();
        let webhook_id = format!("msg_verification_{}", crypto::random_id());
        let reply = self
            .webhook_client
            .post(
                target,
                Message::untraced(&webhook_id),
                || body.clone(),
                || true,
            )
            .await
            .reply?
            .unwrap_or_default();
        if !reply.status().is_success() {
            return Err(Failure::of_status(reply.status()));
        }
        let echo: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let echo = echo["challenge"].as_str().unwrap_or_default();
        constant_time::verify_slices_are_equal(echo.as_bytes(), challenge.as_bytes()).map_err(
            |_| {
                Failure::new(
                    Reason::ChallengeFailed,
                    "the reply did not echo the challenge",
                )
            },
        )
    }

    /// Whether the well-known document at the callback's origin declares that the callback's path takes deliveries.
    async fn is_declared(&self, callback: &CallbackUrl) -> bool {
        let target = http::uri::PathAndQuery::from_static("/.well-known/mcp-webhook-receiver.json");
        let url = &CallbackUrl {
            origin: callback.origin.clone(),
            target,
        };
        let Ok(Some(reply)) = self
            .webhook_client
            .egress
            .send(url, || Some(http::Request::default()))
            .await
        else {
            return false;
        };
        let document: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let mut prefixes = document["receivers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        reply.status().is_success() && prefixes.any(|prefix| covers(prefix, callback.target.path()))
    }
}

/// Whether a declared prefix covers a path. A path with `..`, `%` or `\` is never covered, because the receiver might
/// resolve it to somewhere else. Such a callback gets a challenge.
fn covers(prefix: &str, path: &str) -> bool {
    let at_boundary =
        |rest: &str| prefix.ends_with('/') || rest.is_empty() || rest.starts_with('/');
    let is_plain = !path.contains("..") && !path.contains(['%', '\\']);
    prefix.starts_with('/') && is_plain && path.strip_prefix(prefix).is_some_and(at_boundary)
}

/// Rate limits that keep the server from being used to flood a third party with challenges.
///
/// All ChatGPT users share one callback host. So the limit for a host counts only failed challenges, and applies only
/// to principals that have recently had a failure of their own.
#[derive(Default)]
pub(super) struct ChallengeLimits(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    by_principal: PerMinute<Account>,
    failures_by_principal: PerMinute<Account>,
    failures_by_host: PerMinute<Host>,
}

impl ChallengeLimits {
    fn admit(
        &self,
        principal: &Account,
        host: &Host,
        per_principal: usize,
        now: Instant,
    ) -> Result<(), Error> {
        let mut counts = self.0.lock();
        let refuse = |max, wait| {
            Err(Error::Exhausted {
                limit: "verification",
                max,
                retry_after: Some(wait),
            })
        };
        if let Some(wait) = counts.by_principal.wait(principal, per_principal, now) {
            return refuse(per_principal, wait);
        }
        if let Some(own) = counts.failures_by_principal.wait(principal, 1, now)
            && let Some(shared) = counts.failures_by_host.wait(host, FAILURES_PER_HOST, now)
        {
            return refuse(FAILURES_PER_HOST, own.min(shared));
        }
        counts.by_principal.count(principal, now);
        Ok(())
    }

    fn failed(&self, principal: &Account, host: &Host, now: Instant) {
        let mut counts = self.0.lock();
        counts.failures_by_principal.count(principal, now);
        counts.failures_by_host.count(host, now);
    }
}

/// A counter for each key, in fixed windows of a minute. A key's window begins when the key is first counted.
struct PerMinute<K>(LruCache<K, (Instant, usize)>);

impl<K: Hash + Eq + Clone> PerMinute<K> {
    /// Returns how long to wait until the key's count is below `limit`. `None` if it is below already.
    fn wait(&self, key: &K, limit: usize, now: Instant) -> Option<Duration> {
        let (end, count) = self
            .0
            .peek(key)
            .copied()
            .filter(|&(end, _)| now < end)
            .unwrap_or((now + MINUTE, 0));
        (count >= limit).then_some(end - now)
    }

    fn count(&mut self, key: &K, now: Instant) {
        let window = self.0.get_or_insert_mut(key.clone(), || (now, 0));
        *window = if now < window.0 {
            (window.0, window.1 + 1)
        } else {
            (now + MINUTE, 1)
        };
    }
}

impl<K: Hash + Eq> Default for PerMinute<K> {
    fn default() -> Self {
        Self(LruCache::sparse(TRACKED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_principal_waits_out_the_rest_of_its_minute() {
        let (limits, alice, host) = (
            ChallengeLimits::default(),
            Caller::new("alice").account().clone(),
            Host::Domain("a.example".into()),
        );
        let start = Instant::now();
        assert!(limits.admit(&alice, &host, 1, start).is_ok());
        let refusal = Error::Exhausted {
            limit: "verification",
            max: 1,
            retry_after: Some(MINUTE * 3 / 4),
        };
        assert_eq!(
            limits.admit(&alice, &host, 1, start + MINUTE / 4),
            Err(refusal)
        );
        assert!(limits.admit(&alice, &host, 1, start + MINUTE).is_ok());
    }

    #[test]
    fn failures_close_a_host_only_to_those_who_have_failed() {
        let (limits, host) = (ChallengeLimits::default(), Host::Domain("a.example".into()));
        let (failing, innocent) = (
            Caller::new("failing").account().clone(),
            Caller::new("innocent").account().clone(),
        );
        let now = Instant::now();
        (0..FAILURES_PER_HOST).for_each(|_| limits.failed(&failing, &host, now));
        assert!(limits.admit(&failing, &host, 60, now).is_err());
        assert!(
            limits
                .admit(&failing, &Host::Domain("b.example".into()), 60, now)
                .is_ok()
        );
        assert!(limits.admit(&innocent, &host, 60, now).is_ok());
    }

    #[test]
    fn a_declared_prefix_covers_only_paths_beneath_it() {
        assert!(
            covers("/hooks/", "/hooks/a")
                && covers("/hooks", "/hooks/a")
                && covers("/hooks", "/hooks")
        );
        for (prefix, path) in [
            ("/hooks", "/hooks2"),
            ("/hooks/", "/hooks/../x"),
            ("/hooks/", "/hooks/%2e%2e/x"),
            ("", "/"),
        ] {
            assert!(!covers(prefix, path), "{prefix} {path}");
        }
    }
}
