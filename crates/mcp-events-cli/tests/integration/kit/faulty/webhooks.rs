//! The faulty server's subscriptions and deliveries.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Answer, Fault, Faulty, INVALID, position, random};

/// Over a second, so that a retry's timestamp must differ.
const RETRY: Duration = Duration::from_millis(1300);

pub(super) struct Subscription {
    id: String,
    url: Url,
    arguments: Value,
    state: Mutex<State>,
    ended: CancellationToken,
}

struct State {
    secrets: Vec<String>,
    expiry: Timestamp,
    /// The positions of the events that are not acknowledged yet.
    waiting: BTreeSet<usize>,
}

impl Faulty {
    pub(super) async fn subscribe(self: &Arc<Self>, params: &Value) -> Answer {
        let (url, secret) = self.validate(params)?;
        let id = self.id(params);
        let known = self.subscriptions.lock().get(&id).cloned();
        let is_refresh = known.is_some();
        let subscription = match known {
            Some(subscription) => subscription,
            None => self.open(id, url, secret, params).await?,
        };
        let mut state = subscription.state.lock();
        if self.has(Fault::DropsOldSecret) {
            state.secrets.clear();
        }
        if !state.secrets.iter().any(|known| known == secret) && !self.has(Fault::KeepsOldSecret) {
            state.secrets.push(secret.into());
        }
        let ttl = params["ttlMs"]
            .as_u64()
            .filter(|_| !self.has(Fault::IgnoresTtl))
            .unwrap_or(86_400_000);
        state.expiry = Timestamp::now() + Duration::from_millis(ttl);
        let waiting = state
            .waiting
            .first()
            .copied()
            .filter(|_| !self.has(Fault::CursorAtHead));
        let expiry = state.expiry.to_string();
        let expiry = if self.has(Fault::ExpiryWithNoZone) {
            expiry.trim_end_matches('Z')
        } else {
            &expiry
        };
        Ok(json!({
            "id": if self.has(Fault::RandomIds) && is_refresh { random() } else { subscription.id.clone() },
            "refreshBefore": (!self.has(Fault::NoExpiry)).then_some(expiry),
            "cursor": waiting.unwrap_or(self.head()).to_string(),
            "truncated": false,
        }))
    }

    pub(super) fn unsubscribe(&self, params: &Value) -> Answer {
        match self.subscriptions.lock().remove(&self.id(params)) {
            Some(_) if self.has(Fault::IgnoresUnsubscribe) => {}
            Some(subscription) => subscription.ended.cancel(),
            None if self.is_sep != self.has(Fault::OtherDialectsUnsubscribe) => {
                return Err((-32023, Value::Null));
            }
            None => {}
        }
        Ok(json!({}))
    }

    fn validate<'a>(&self, params: &'a Value) -> Answer<(Url, &'a str)> {
        self.known(params, Fault::AnyName)?;
        self.guard(
            params["arguments"]
                .as_object()
                .unwrap()
                .values()
                .all(Value::is_string),
            Fault::AnyArguments,
            INVALID,
        )?;
        let secret = params["delivery"]["secret"].as_str().unwrap();
        self.guard(
            (24..=64).contains(&STANDARD.decode(&secret[6..]).unwrap().len()),
            Fault::AnySecret,
            INVALID,
        )?;
        let url: Url = params["delivery"]["url"].as_str().unwrap().parse().unwrap();
        if url.origin() != *self.trusted.get_or_init(|| url.origin()) {
            match url.scheme() {
                "http" if self.has(Fault::WrongCodeForHttp) => {
                    return Err(self.unverified("connection_refused"));
                }
                "http" => self.guard(false, Fault::DialsHttp, INVALID)?,
                _ => self.guard(false, Fault::DialsPrivate, self.unverified("").0)?,
            }
        }
        Ok((url, secret))
    }

    fn unverified(&self, reason: &str) -> (i64, Value) {
        (
            if self.is_sep { -32027 } else { -32015 },
            if self.has(Fault::NoReason) {
                json!({})
            } else {
                json!({ "reason": reason })
            },
        )
    }

    fn id(&self, params: &Value) -> String {
        let mut key = json!([
            params["delivery"]["url"],
            params["name"],
            params["arguments"]
        ]);
        if !self.has(Fault::UnsortedKeys) {
            key.sort_all_objects();
        }
        let mut hasher = DefaultHasher::new();
        key.to_string().hash(&mut hasher);
        format!("sub_{:x}", hasher.finish())
    }

    async fn open(
        self: &Arc<Self>,
        id: String,
        url: Url,
        secret: &str,
        params: &Value,
    ) -> Answer<Arc<Subscription>> {
        let state = Mutex::new(State {
            secrets: vec![secret.into()],
            expiry: Timestamp::MAX,
            waiting: BTreeSet::new(),
        });
        let (arguments, ended) = (params["arguments"].clone(), CancellationToken::new());
        let subscription = Arc::new(Subscription {
            id,
            url,
            arguments,
            state,
            ended,
        });

        let challenge = if self.has(Fault::FixedChallenge) {
            "fixed".into()
        } else {
            random()
        };
        let body = json!({ "type": "verification", "challenge": challenge }).to_string();
        let reply = self
            .post(
                &subscription,
                &format!("msg_verification_{}", random()),
                now(),
                &body,
                &body,
            )
            .await;
        let echo: Value = reply
            .ok_or_else(|| self.unverified("connection_refused"))?
            .json()
            .await
            .unwrap();
        let is_verified = echo["challenge"] == challenge || self.has(Fault::TrustsAnyEcho);
        let outcome = is_verified
            .then(|| subscription.clone())
            .ok_or(self.unverified("challenge_failed"));
        if !is_verified && !self.has(Fault::StoresUnverified) {
            return outcome;
        }

        self.subscriptions
            .lock()
            .insert(subscription.id.clone(), subscription.clone());
        let start = position(params)
            .filter(|_| !self.has(Fault::NoWebhookReplay))
            .unwrap_or(self.head());
        tokio::spawn(
            subscription
                .ended
                .clone()
                .run_until_cancelled_owned(self.clone().follow(subscription.clone(), start)),
        );
        outcome
    }

    async fn follow(self: Arc<Self>, subscription: Arc<Subscription>, start: usize) {
        for position in start.. {
            drop(
                self.log
                    .subscribe()
                    .wait_for(|log| log.len() > position)
                    .await,
            );
            let mut state = subscription.state.lock();
            let is_live = (state.expiry > Timestamp::now() || self.has(Fault::NeverExpires))
                && !self.has(Fault::NeverDelivers);
            let Some(event) = self
                .matching(position, &subscription.arguments)
                .filter(|_| is_live)
            else {
                continue;
            };
            state.waiting.insert(position);
            let (server, subscription) = (self.clone(), subscription.clone());
            tokio::spawn(
                subscription
                    .ended
                    .clone()
                    .run_until_cancelled_owned(async move {
                        server.deliver(&subscription, &event).await;
                        subscription.state.lock().waiting.remove(&position);
                    }),
            );
        }
    }

    async fn deliver(&self, subscription: &Subscription, event: &Value) {
        let is_random = self.is_sep != self.has(Fault::OtherDialectsIds);
        let mut id = if is_random {
            format!("msg_{}", random())
        } else {
            event["eventId"].as_str().unwrap().into()
        };
        let (body, first) = (event.to_string(), now());
        let signed = if self.has(Fault::SignsOtherBytes) {
            format!("{event:#}")
        } else {
            body.clone()
        };
        for _ in 0..3 {
            let time = match self.fault {
                Fault::RetriesWithOldSignature => first,
                Fault::SignsAhead => now() + 200,
                _ => now(),
            };
            let status = self
                .post(subscription, &id, time, &signed, &body)
                .await
                .map(|reply| reply.status().as_u16());
            match (status, self.fault) {
                (Some(410), Fault::Retries410) | (Some(413), Fault::Retries413) => {}
                (Some(410), Fault::EndsAt410) => return subscription.ended.cancel(),
                (Some(200 | 410 | 413), _) | (_, Fault::NeverRetries) => return,
                (_, Fault::RetriesWithNewId) => id = format!("msg_{}", random()),
                _ => {}
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn post(
        &self,
        to: &Subscription,
        id: &str,
        time: i64,
        signed: &str,
        body: &str,
    ) -> Option<reqwest::Response> {
        let sign = |secret: &String| {
            standardwebhooks::Webhook::new(secret)
                .unwrap()
                .sign(id, time, signed.as_bytes())
        };
        let signatures: Vec<_> = to
            .state
            .lock()
            .secrets
            .iter()
            .map(|secret| sign(secret).unwrap())
            .collect();
        (self.http.post(to.url.clone()).body(body.to_owned()))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", signatures.join(" "))
            .header("x-mcp-subscription-id", &to.id)
            .send()
            .await
            .ok()
    }
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
