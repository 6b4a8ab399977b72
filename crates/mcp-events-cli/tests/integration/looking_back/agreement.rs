//! A property test: after random publishes, failures, resends and revocations, the list of deliveries, `explain` and
//! the callbacks' own records all tell the same story.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::cursors::ids;
use crate::digests::{self, comment};
use crate::support::{ADMIN, ALICE, BOB, Receiver, Reply, Server, eventually, outlast};

const STEPS: usize = 40;
const DOCS: [&str; 2] = ["a", "b"];

#[tokio::test]
async fn the_list_of_deliveries_and_explain_agree_with_what_callbacks_got() {
    // `MCP_EVENTS_TEST_SEED` tries another history, or repeats one that failed.
    let seeds = match std::env::var("MCP_EVENTS_TEST_SEED") {
        Ok(seed) => vec![seed.parse().unwrap()],
        Err(_) => vec![1, 2, 3],
    };
    join_all(seeds.into_iter().map(play)).await;
}

async fn play(seed: u64) {
    let (server, _) = digests::start("true", "delivery.retry = ['20ms']").await;
    let mut world = World {
        server,
        random: fastrand::Rng::with_seed(seed),
        subscribers: Vec::new(),
        events: Vec::new(),
        release: CancellationToken::new(),
    };
    for is_digest in [false, true, true] {
        world.subscribe(is_digest).await;
    }
    for _ in 0..STEPS {
        world.step().await;
    }
    world.release.cancel();
    let mut last = String::new();
    eventually(
        &format!("the answers of seed {seed} to agree"),
        async || {
            let Err(disagreement) = world.compare().await else {
                return Some(());
            };
            if disagreement != last {
                eprintln!("seed {seed}: {disagreement}");
                last = disagreement;
            }
            None
        },
    )
    .await;
}

struct World {
    server: Server,
    random: fastrand::Rng,
    subscribers: Vec<Subscriber>,
    /// Each event's doc. An event's id is its index.
    events: Vec<&'static str>,
    /// Lets go of the replies that are being held back.
    release: CancellationToken,
}

struct Subscriber {
    id: String,
    principal: &'static str,
    doc: &'static str,
    /// How many events had been published when it began, and when it was revoked.
    began: usize,
    revoked: Option<usize>,
    receiver: Receiver,
    got: Arc<Mutex<Vec<Webhook>>>,
}

/// A request as its callback saw it.
#[derive(Clone, Debug)]
struct Webhook {
    id: String,
    /// The events in it.
    holds: Vec<String>,
    status: u16,
}

impl World {
    async fn step(&mut self) {
        let chosen = self.random.usize(..self.subscribers.len());
        match self.random.u8(..16) {
            0..=4 => self.publish().await,
            5..=7 => self.change_callback(chosen),
            8..=10 => self.resend(chosen).await,
            11 => self.revoke(chosen).await,
            12 => {
                let is_digest = self.random.bool();
                self.subscribe(is_digest).await;
            }
            13 => std::mem::take(&mut self.release).cancel(),
            // A checkpoint closes the digests that are due.
            _ => self.server.checkpointed().await,
        }
        outlast(self.random.u64(..20)).await;
    }

    async fn subscribe(&mut self, is_digest: bool) {
        let (principal, token) = [("alice", ALICE), ("bob", BOB)][self.random.usize(..2)];
        let (doc, receiver) = (DOCS[self.random.usize(..2)], Receiver::start().await);
        let subscription = if is_digest {
            let arguments = json!({ "doc": doc, "wait_seconds": 0, "interval_seconds": 0 });
            json!({ "name": "comment.created.digest", "arguments": arguments })
        } else {
            json!({ "arguments": { "doc": doc } })
        };
        let client = self.server.client(token);
        let granted = client.subscribe(&receiver, subscription).await.result();
        self.subscribers.push(Subscriber {
            id: granted["id"].as_str().unwrap().into(),
            principal,
            doc,
            began: self.events.len(),
            revoked: None,
            receiver,
            got: Arc::default(),
        });
        self.change_callback(self.subscribers.len() - 1);
    }

    async fn publish(&mut self) {
        let mut batch = Vec::new();
        for _ in 0..self.random.usize(1..=3) {
            let doc = DOCS[self.random.usize(..2)];
            batch.push(comment(self.events.len(), doc));
            self.events.push(doc);
        }
        self.server.publish(batch.into()).await;
    }

    fn change_callback(&mut self, chosen: usize) {
        let status = [200, 200, 410, 410, 400][self.random.usize(..5)];
        let held = (self.random.u8(..4) == 0).then(|| self.release.clone());
        let Subscriber { receiver, got, .. } = &self.subscribers[chosen];
        let got = got.clone();
        receiver.on_event(move |request| {
            let (id, data) = (request.event_id(), &request.json["data"]);
            let holds = data.get("events").map_or(vec![id], |_| ids(data));
            got.lock().push(Webhook {
                id: id.into(),
                holds: holds.into_iter().map(Into::into).collect(),
                status,
            });
            match &held {
                Some(release) => Reply::status(status).after(release),
                None => Reply::status(status),
            }
        });
    }

    async fn resend(&mut self, chosen: usize) {
        let filter = match self.random.u8(..3) {
            0 => json!({ "eventId": self.random.usize(..=self.events.len()).to_string() }),
            1 => json!({ "subscription": self.subscribers[chosen].id }),
            _ => json!({}),
        };
        let answer = self.server.admin("/v1/resends", ADMIN, filter.to_string());
        assert_eq!(answer.await.status, 200);
    }

    async fn revoke(&mut self, chosen: usize) {
        let it = &mut self.subscribers[chosen];
        let revocation = json!({ "principal": it.principal, "subscription": it.id });
        self.server.revoke(revocation).await;
        it.revoked.get_or_insert(self.events.len());
    }

    /// Returns the first disagreement. A delivery that has yet to settle counts as one.
    async fn compare(&self) -> Result<(), String> {
        for (event, &doc) in self.events.iter().enumerate() {
            let list = async |path: &str| self.server.items(&format!("{path}{event}")).await;
            let findings = list("explanations/").await;
            let attempts = list("deliveries?limit=1000&eventId=").await;
            let given_up = list("deliveries?status=given_up&eventId=").await;
            for subscriber in &self.subscribers {
                let own = |all: &[Value]| {
                    let own = all.iter().filter(|it| it["subscription"] == subscriber.id);
                    Vec::from_iter(own.cloned())
                };
                let mut got = subscriber.got.lock().clone();
                got.retain(|it| it.holds.contains(&event.to_string()));
                let story = Story {
                    finding: own(&findings).remove(0),
                    attempts: own(&attempts),
                    given_up: own(&given_up).len(),
                    got,
                };
                let outcomes = subscriber.possible_outcomes(event, doc, &story.got);
                story
                    .check(outcomes)
                    .map_err(|problem| format!("event {event}: {problem}: {story:?}"))?;
            }
        }
        Ok(())
    }
}

impl Subscriber {
    /// Returns what `explain` may say of an event, given the webhooks that held it.
    fn possible_outcomes(
        &self,
        event: usize,
        doc: &str,
        got: &[Webhook],
    ) -> &'static [&'static str] {
        let has_success = |all: &[Webhook]| all.iter().any(|it| it.status == 200);
        match self.revoked {
            _ if has_success(got) => &["delivered"],
            _ if event < self.began => &["subscribed_later"],
            Some(revoked) if event >= revoked => &["expired"],
            _ if doc != self.doc => &["filtered_out"],
            None => &["given_up"],
            // Only a success at another delivery leaves room for doubt about this one.
            Some(_) if has_success(&self.got.lock()) => &["given_up", "expired", "unknown"],
            Some(_) => &["given_up", "expired"],
        }
    }
}

/// All that is told of one event and one subscription.
#[derive(Debug)]
struct Story {
    finding: Value,
    attempts: Vec<Value>,
    /// How many rows the list of given-up deliveries has.
    given_up: usize,
    got: Vec<Webhook>,
}

impl Story {
    fn check(&self, possible_outcomes: &[&str]) -> Result<(), &'static str> {
        let require = |holds: bool, problem| holds.then_some(()).ok_or(problem);
        let outcome = self.finding["outcome"].as_str().unwrap();
        require(possible_outcomes.contains(&outcome), "explain is wrong")?;

        let oldest_first = self.attempts.iter().rev();
        let listed = oldest_first.map(|it| json!([it["eventId"], it["httpStatus"]]));
        let got = self.got.iter().map(|it| json!([it.id, it.status]));
        require(listed.eq(got), "the attempts are not what the callback got")?;
        require(
            self.given_up == usize::from(outcome == "given_up"),
            "the list of those given up differs from explain",
        )?;

        // An attempt that is not the latest and was given up has been resent. The latest may have been too.
        for (age, attempt) in self.attempts.iter().enumerate() {
            let later = attempt["laterOutcome"].as_str();
            let agrees = match later {
                _ if attempt["status"] != "given_up" || outcome == "given_up" => later.is_none(),
                Some(later) => later == outcome,
                None => age == 0,
            };
            require(agrees, "a later outcome differs from explain")?;
        }
        Ok(())
    }
}
