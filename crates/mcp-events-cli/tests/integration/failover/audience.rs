//! One subscriber of each kind, each of which remembers what it has been sent.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{ALICE, BOB, Client, Receiver, Server, eventually};

/// The digest takes only the events of this document, so that each digest is short enough to list them all.
pub(super) const DIGESTED: usize = 0;

pub(super) struct Audience {
    pub(super) chatgpt: Receiver,
    pub(super) sep: Receiver,
    digests: Receiver,
    pub(super) poll: Reader,
    pub(super) stream: Reader,
}

/// A client that polls or streams, and goes on from its cursor after any failure.
pub(super) struct Reader {
    read: Arc<Mutex<Read>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Read {
    ids: BTreeSet<String>,
    cursor: Value,
    gaps: usize,
}

impl Audience {
    pub(super) async fn subscribe([first, second]: &[Server; 2]) -> Self {
        let (chatgpt, sep, digests) =
            tokio::join!(Receiver::start(), Receiver::start(), Receiver::start());
        first
            .client(ALICE)
            .subscribe(&chatgpt, json!({}))
            .await
            .result();
        second
            .client(BOB)
            .sep()
            .subscribe(&sep, json!({}))
            .await
            .result();
        let arguments = json!({ "doc": DIGESTED, "wait_seconds": 0, "interval_seconds": 0 });
        let digest = json!({ "name": "comment.created.digest", "arguments": arguments });
        first.client(BOB).subscribe(&digests, digest).await.result();
        Self {
            chatgpt,
            sep,
            digests,
            poll: Reader::start(first.client(BOB).sep(), "events/poll").await,
            stream: Reader::start(second.client(BOB).sep(), "events/stream").await,
        }
    }

    /// Waits until every subscriber has had every one of these events. Each comes as its id and its document.
    pub(super) async fn gets(&self, events: &[(String, usize)]) {
        let all = BTreeSet::from_iter(events.iter().map(|(id, _)| id.clone()));
        let digested = events
            .iter()
            .filter(|(_, doc)| *doc == DIGESTED)
            .map(|(id, _)| id.clone())
            .collect();
        let in_digests = || {
            let digests = self.digests.requests().into_iter();
            let listed = digests.flat_map(|it| {
                it.json["data"]["events"]
                    .as_array()
                    .cloned()
                    .unwrap_or_default()
            });
            listed
                .map(|it| it["eventId"].as_str().unwrap().to_owned())
                .collect()
        };
        has_all("ChatGPT's webhooks", &all, || {
            self.chatgpt.ids().into_iter().collect()
        })
        .await;
        has_all("SEP-3415's webhooks", &all, || {
            self.sep.ids().into_iter().collect()
        })
        .await;
        has_all("the digests", &digested, in_digests).await;
        has_all("the polls", &all, || self.poll.read.lock().ids.clone()).await;
        has_all("the stream", &all, || self.stream.read.lock().ids.clone()).await;
    }
}

async fn has_all(what: &str, wanted: &BTreeSet<String>, got: impl Fn() -> BTreeSet<String>) {
    eventually(what, async || wanted.is_subset(&got()).then_some(())).await;
}

impl Reader {
    /// Asserts that the reader was told of a gap if, and only if, it has read an event that is not among these.
    pub(super) fn assert_told_of_any_loss(&self, kept: &[(String, usize)]) {
        let (read, kept) = (
            self.read.lock(),
            BTreeSet::from_iter(kept.iter().map(|(id, _)| id.clone())),
        );
        assert_eq!(read.gaps > 0, !read.ids.is_subset(&kept));
    }

    async fn start(client: Client, method: &'static str) -> Self {
        let read = Arc::new(Mutex::new(Read::default()));
        let now = client.poll(json!({})).await.result();
        read.lock().take(&now);
        let shared = read.clone();
        let task = tokio::spawn(async move {
            loop {
                let params = json!({ "name": "comment.created", "cursor": shared.lock().cursor });
                follow(client.request(method, params), &shared).await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        Self {
            read,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn follow(request: reqwest::RequestBuilder, read: &Mutex<Read>) -> Option<()> {
    let reply = request.send().await.ok()?;
    if reply.headers()["content-type"] != "text/event-stream" {
        let answer: Value = reply.json().await.ok()?;
        read.lock().take(&answer["result"]);
        return None;
    }
    let mut frames = SseStream::new(reqwest::Body::from(reply));
    loop {
        let frame: Value = frames.next().await?.ok()?.data?.parse().unwrap();
        read.lock().take(&frame["params"]);
    }
}

impl Read {
    /// Takes in a poll's result, or the params of a stream's notification.
    fn take(&mut self, part: &Value) {
        let events = part["events"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([part]);
        self.ids.extend(
            events
                .filter_map(|it| it["eventId"].as_str())
                .map(Into::into),
        );
        self.gaps += usize::from(part["truncated"] == true);
        if let Some(cursor) = part.get("cursor") {
            self.cursor = cursor.clone();
        }
    }
}
