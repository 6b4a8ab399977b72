//! Fetches a URL once for all the watches of it that are due, and lets each compare the answer with what it has seen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use jiff::Timestamp;
use mcp_events::{Checked, NewEvent, Visit, Watch};
use mcp_events_sources::Source;
use mcp_events_sources::changes::{self, Listing};
use mcp_events_sources::watch::{self, FeedState, Kind, Page, PageState, PageWatch, Selector};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::watcher::system_time;
use crate::poll::{Fault, Validators, text};

/// The most bytes of a page or a feed, once decompressed.
const MAX_BODY: usize = 5 << 20;
/// After this many failures in a row, the subscriber is told.
const FAILURES: u32 = 3;
/// The wait after a 429 or a 410 that names none. It doubles with each failure in a row, up to 64 times as long.
const BACKOFF: Duration = Duration::from_secs(60);

/// Once one principal's watches of a URL have taken this long to read, the rest of them fail, so that others' are read.
const READING_TIME: Duration = Duration::from_secs(2);

/// A stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    validators: Validators,
    /// How many checks in a row have failed.
    failures: u32,
    page: PageState,
    feed: FeedState,
}

/// One watch of a page or a feed.
pub(super) struct Job {
    source: Arc<Source>,
    kind: Kind,
    watch: Watch,
    state: State,
}

/// A fetched document. Each way of reading it is worked out once, when a watch first needs it.
struct Document {
    url: Url,
    body: String,
    is_html: bool,
    validators: Validators,
    page: Option<Result<Page, String>>,
    texts: HashMap<Option<Selector>, Result<String, String>>,
    feed: Option<Result<Listing, String>>,
}

/// Takes the first look for a new subscriber. It is refused if that fails.
pub(super) async fn start(mut job: Job, visit: &Visit) -> Result<Checked, String> {
    let url = watch::url(&job.watch.arguments)?;
    job.state = State::default();
    let mut checked = check(vec![job], visit)
        .await
        .pop()
        .ok_or("it could not be read")?;
    if let Some(error) = checked.error {
        return Err(format!("{url} cannot be watched: {error}"));
    }
    // The conditions hold already. A check must find that again, since the events of a first look are dropped.
    if !checked.events.is_empty() {
        checked.state["page"]["is_met"] = false.into();
        checked.due = SystemTime::now();
    }
    Ok(checked)
}

/// Checks watches that all have one URL. Returns a result for each in order, or none if reading the answer panicked.
pub(super) async fn check(jobs: Vec<Job>, visit: &Visit) -> Vec<Checked> {
    let Some(url) = jobs
        .first()
        .and_then(|it| watch::url(&it.watch.arguments).ok())
    else {
        return Vec::new();
    };
    // A 304 would tell nothing to a watch that has seen another version.
    let known = &jobs[0].state.validators;
    let known = Some(known).filter(|_| jobs.iter().all(|it| it.state.validators == *known));
    let reply = fetch(
        &url,
        known.map(Validators::headers).unwrap_or_default(),
        visit,
    )
    .await;
    let compare = move || {
        let mut document = reply.and_then(|reply| reply.map(Document::new).transpose());
        let mut spent = HashMap::<String, Duration>::new();
        let finish = |job: Job| {
            let (spent, began) = (
                spent.entry(job.watch.principal.clone()).or_default(),
                Instant::now(),
            );
            let document = match *spent > READING_TIME {
                true => Err(
                    "your watches of it take too long to read; use fewer or simpler selectors"
                        .to_owned()
                        .into(),
                ),
                false => document
                    .as_mut()
                    .map(Option::as_mut)
                    .map_err(|it| it.clone()),
            };
            let checked = job.finish(&url, document);
            *spent += began.elapsed();
            checked
        };
        jobs.into_iter().map(finish).collect()
    };
    visit.compute(compare).await.unwrap_or_default()
}

/// Returns the reply with the URL that it came from, or `None` if nothing has changed.
async fn fetch(
    url: &Url,
    mut headers: HeaderMap,
    visit: &Visit,
) -> Result<Option<(Url, Response<Bytes>)>, Fault> {
    let is_conditional = !headers.is_empty();
    headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
    headers.insert(
        ACCEPT_ENCODING,
        HeaderValue::from_static(text::ACCEPTED_ENCODINGS),
    );
    let (url, reply) = visit.get(url, &headers, MAX_BODY).await?;
    match reply.status() {
        StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION => Ok(Some((url, reply))),
        StatusCode::NOT_MODIFIED if is_conditional => Ok(None),
        status => Err(Fault {
            cause: format!("it answered {status}"),
            status: Some(status),
            retry_after: mcp_events::retry_after(reply.headers()),
        }),
    }
}

impl Job {
    pub(super) fn new(source: Arc<Source>, kind: Kind, watch: &Watch) -> Self {
        let mut state = State::deserialize(&watch.state).unwrap_or_default();
        state.page.is_met &= !watch.is_restarted;
        Self {
            source,
            kind,
            watch: watch.clone(),
            state,
        }
    }

    fn finish(mut self, url: &Url, document: Result<Option<&mut Document>, Fault>) -> Checked {
        let outcome = document.and_then(|document| Ok(self.compare(document)?));
        let now = Timestamp::now();
        let (events, error, wait) = match outcome {
            Ok(events) => {
                self.state.failures = 0;
                (events, None, Duration::ZERO)
            }
            Err(fault) => {
                self.state.failures = self.state.failures.saturating_add(1);
                // What failed must be fetched again, even if the site says that it is unchanged.
                self.state.validators = Validators::default();
                let backs_off = matches!(
                    fault.status,
                    Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::GONE)
                );
                let backoff = backs_off.then(|| {
                    BACKOFF.min(self.source.min_every) * (1 << self.state.failures.min(6))
                });
                let wait = fault.retry_after.or(backoff).unwrap_or_default();
                (
                    Vec::from_iter(self.report(&fault.cause)),
                    Some(fault.cause),
                    wait,
                )
            }
        };
        let earliest = now.checked_add(wait).unwrap_or(now);
        Checked {
            due: system_time(self.source.next_fetch(url, &self.watch.arguments, earliest)),
            state: json!(self.state),
            events,
            error,
        }
    }

    /// Takes in a document, or `None` if it has not changed.
    fn compare(&mut self, mut document: Option<&mut Document>) -> Result<Vec<NewEvent>, String> {
        let events = match (self.kind, &mut document) {
            (Kind::Feed, None) => Vec::new(),
            (Kind::Feed, Some(document)) => self
                .state
                .feed
                .update(&self.source, document.feed(&self.source)?),
            (_, document) => {
                let page = PageWatch::new(&self.watch.arguments)?;
                let text = match document {
                    // No condition holds of a part that has gone.
                    Some(document) => document
                        .text(page.selector.as_ref())
                        .inspect_err(|_| self.state.page.is_met = false)?,
                    None => self.state.page.text.clone().unwrap_or_default(),
                };
                let data = page.update(&mut self.state.page, text)?;
                Vec::from_iter(data.and_then(|data| NewEvent::new(&self.watch.name, &data).ok()))
            }
        };
        if let Some(document) = document {
            self.state.validators = document.validators.clone();
        }
        Ok(events)
    }

    /// Returns the event that tells the subscriber of a run of failures, if this is the failure at which it is told.
    fn report(&self, cause: &str) -> Option<NewEvent> {
        let error = format!(
            "The last {FAILURES} checks have failed: {cause:.500}. It is still being checked."
        );
        let data =
            json!({ "url": self.watch.arguments["url"], "error": error, "truncated": false });
        NewEvent::new(&self.watch.name, &data)
            .ok()
            .filter(|_| self.state.failures == FAILURES)
    }
}

impl Document {
    fn new((url, reply): (Url, Response<Bytes>)) -> Result<Self, Fault> {
        let (head, body) = reply.into_parts();
        let body = text::decode(
            &head.headers,
            &text::decompress(&head.headers, body, MAX_BODY)?,
        );
        if body.contains('\0') {
            return Err("it is not text".to_owned().into());
        }
        let kind = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|it| it.to_str().ok());
        Ok(Self {
            is_html: kind.map_or(body.trim_start().starts_with('<'), |it| {
                it.to_lowercase().contains("html")
            }),
            validators: Validators::of(&head.headers),
            url,
            body,
            page: None,
            texts: HashMap::new(),
            feed: None,
        })
    }

    fn text(&mut self, selector: Option<&Selector>) -> Result<String, String> {
        let read = || {
            let page = self.is_html.then(|| {
                self.page
                    .get_or_insert_with(|| Page::parse(&self.body))
                    .as_ref()
            });
            PageWatch::text(selector, &self.body, page.transpose()?)
        };
        self.texts
            .entry(selector.cloned())
            .or_insert_with(read)
            .clone()
    }

    fn feed(&mut self, source: &Source) -> Result<&Listing, String> {
        let read = || {
            let page = changes::Page {
                text: self.body.clone(),
                url: Some(self.url.clone()),
            };
            FeedState::read(source, page).map_err(|cause| match self.is_html {
                true => "it is a web page and no feed; look in it for a link to its feed, or watch it with page.changed".into(),
                false => cause,
            })
        };
        self.feed
            .get_or_insert_with(read)
            .as_ref()
            .map_err(Clone::clone)
    }
}
