//! Fetches the deliveries that GitHub could not make, and stores their events. GitHub tries each delivery once, and
//! keeps it for three days.

use std::collections::{HashMap, HashSet};

use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use mcp_events::Events;
use mcp_events_sources::{PollConfig, Provider, Source, Target};
use mcp_events_util::terminal::with_local_times;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::task::block_in_place;
use tokio::time::timeout;
use url::Url;

use super::Shared;
use super::memory::{Memory, Note};
use crate::poll::{Fault, Fetcher, Validators};

/// How long GitHub keeps a delivery, in seconds.
const KEPT: i64 = 3 * 24 * 3600;
/// Each pass looks this many seconds further back than it must, since GitHub may list a delivery late.
const OVERLAP: i64 = 3600;
/// The most pages, of 100 each, that a pass reads of one list.
const MAX_PAGES: usize = 1000;
/// A pass ends once this many deliveries could not be fetched.
const MAX_FAULTS: usize = 20;
/// A payload has up to 25 MiB.
const MAX_ANSWER: usize = 32 << 20;

#[derive(Deserialize)]
struct Hook {
    id: u64,
    config: HookConfig,
}

#[derive(Deserialize)]
struct HookConfig {
    #[serde(default)]
    url: String,
}

/// One attempt at a delivery. A redelivery has another `id`, and the same `guid`.
#[derive(Deserialize)]
struct Attempt {
    id: u64,
    guid: String,
    delivered_at: Timestamp,
    status_code: i64,
    event: String,
}

#[derive(Deserialize)]
struct Delivery {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    payload: Option<Box<RawValue>>,
}

struct Api<'a> {
    fetcher: &'a mut Fetcher,
    poll_config: &'a PollConfig,
    hooks: &'a Url,
}

/// Makes one pass. `memory` holds the id and the time of each attempt that has been fetched.
pub(super) async fn run(
    shared: &Shared,
    source: &Source,
    poll_config: &PollConfig,
    fetcher: &mut Fetcher,
    memory: &mut Memory,
) -> Result<(), Fault> {
    let Target::Url(hooks) = &poll_config.target else {
        unreachable!("the config makes it a URL");
    };
    let (handle, began) = (
        shared.events.source(&source.name),
        Timestamp::now().as_second(),
    );
    let mut api = Api {
        fetcher,
        poll_config,
        hooks,
    };
    let hook = api
        .own_hook(&shared.surroundings.base_url, &source.name)
        .await?;
    let caught_up_at = memory.note.caught_up_at;
    let since = caught_up_at.map_or(i64::MIN, |it| it - OVERLAP);
    let mut missed = api.missed(hook, since).await?;
    missed.retain(|it| {
        source.takes_kind(&it.event) && !memory.seen.contains_key(&it.id.cast_signed())
    });

    let mut faults = Vec::new();
    for attempt in &missed {
        let payload = match api.payload(hook, attempt).await {
            Ok(payload) => payload,
            // One delivery that cannot be fetched must not hold back the later ones.
            Err(fault) if fault.retry_after.is_none() && faults.len() < MAX_FAULTS => {
                faults.push(fault);
                continue;
            }
            Err(fault) => return Err(fault),
        };
        let reading = payload
            .ok_or("GitHub no longer has its payload".to_owned())
            .and_then(|payload| {
                let header =
                    |text: &str| HeaderValue::try_from(text).map_err(|error| error.to_string());
                let mut headers = HeaderMap::new();
                headers.insert("x-github-delivery", header(&attempt.guid)?);
                headers.insert("x-github-event", header(&attempt.event)?);
                block_in_place(|| source.read_fetched(&headers, payload.get().as_bytes()))
                    .map_err(|it| it.cause)
            });
        match reading {
            // If the server dies before the next step, the event's id makes the second copy a duplicate.
            Ok(reading) => drop(
                source
                    .store(&shared.events, reading)
                    .await
                    .map_err(|it| it.cause)?,
            ),
            Err(cause) => say(
                &shared.events,
                source,
                &format!("the missed delivery {:.64} is lost: {cause}", attempt.guid),
            ),
        }
        let fetched = vec![(
            attempt.id.cast_signed(),
            Some(attempt.delivered_at.as_second()),
        )];
        memory
            .store(&handle, fetched, Vec::new(), memory.note.clone())
            .await?;
    }
    if let Some(fault) = faults.pop() {
        return Err(fault);
    }
    if !missed.is_empty() {
        tracing::info!(
            source = source.name,
            "caught up on {} deliveries that GitHub could not make",
            missed.len()
        );
    }
    if let Some(Ok(last)) = caught_up_at
        .filter(|it| began - it > KEPT)
        .map(Timestamp::from_second)
    {
        say(
            &shared.events,
            source,
            &format!(
                "the last catch_up was at {last}, and GitHub keeps deliveries for three days, so older ones are lost"
            ),
        );
    }
    let old = memory
        .seen
        .iter()
        .filter(|(_, at)| **at < since)
        .map(|(id, _)| (*id, None));
    let note = Note {
        caught_up_at: Some(began),
        ..Note::default()
    };
    Ok(memory
        .store(&handle, old.collect(), Vec::new(), note)
        .await?)
}

fn say(events: &Events, source: &Source, loss: &str) {
    tracing::warn!(source = source.name, "{}", with_local_times(loss));
    events.source(&source.name).record_refusal(loss);
}

/// Says, at a start, what each GitHub source without `catch_up` may have missed.
pub(crate) async fn warn_of_downtime(events: &Events, sources: &[Source]) {
    const ADVICE: &str = "GitHub does not send a delivery again; redeliver them under the webhook's Recent Deliveries";
    let stats = events.source_stats().await.unwrap_or_default();
    for source in sources
        .iter()
        .filter(|it| it.provider == Provider::Github && it.catch_up.is_none())
    {
        let own = stats.iter().find(|it| it.name == source.name);
        let remedy = match source.has_connections() {
            true => "run two nodes",
            false => "give the source catch_up",
        };
        match own
            .and_then(|it| it.heard_at.as_deref())
            .map(with_local_times)
        {
            Some(at) => tracing::warn!(
                source = source.name,
                "deliveries since {at} may have been missed, if no server was running. {ADVICE}, or {remedy}"
            ),
            None => tracing::info!(
                source = source.name,
                "GitHub does not retry, so any webhook that it sends while no server is running will be missed; to prevent that, {remedy}"
            ),
        }
    }
}

impl Api<'_> {
    /// Returns the id of the hook that sends to this source. Its URL need not be `base_url`, since a tunnel's changes.
    async fn own_hook(&mut self, base_url: &str, source: &str) -> Result<u64, Fault> {
        let path = format!("/sources/{source}");
        let (mut hooks, mut next) = (Vec::<Hook>::new(), Some(self.url("?per_page=100")));
        // GitHub allows 20 hooks for each kind of event.
        for _ in 0..10 {
            let Some(url) = next else { break };
            let page: Vec<Hook>;
            (page, next) = self.get(&url).await?;
            hooks.extend(
                page.into_iter()
                    .filter(|it| it.config.url.trim_end_matches('/').ends_with(&path)),
            );
        }
        let exact = hooks.iter().find(|it| {
            it.config
                .url
                .strip_prefix(base_url)
                .is_some_and(|it| it.starts_with('/'))
        });
        let owner = self.hooks.path();
        match (exact, &hooks[..]) {
            (Some(hook), _) | (None, [hook]) => Ok(hook.id),
            (None, []) => Err(format!("{owner} lists no webhook whose URL ends with {path}").into()),
            (None, _) => Err(format!("{owner} lists several webhooks whose URL ends with {path}; set public_url to say which is this server's").into()),
        }
    }

    /// Returns the first attempt of each delivery since a Unix time that has had no success, oldest first.
    async fn missed(&mut self, hook: u64, since: i64) -> Result<Vec<Attempt>, Fault> {
        let (mut failed, mut came) = (HashMap::new(), HashSet::new());
        let mut next = Some(self.url(&format!("/{hook}/deliveries?per_page=100")));
        for _ in 0..MAX_PAGES {
            let Some(url) = next else { break };
            let page: Vec<Attempt>;
            (page, next) = self.get(&url).await?;
            let is_recent = |it: &Attempt| it.delivered_at.as_second() >= since;
            // The newest come first.
            next = next.filter(|_| page.last().is_none_or(is_recent));
            for attempt in page.into_iter().filter(is_recent) {
                if (200..300).contains(&attempt.status_code) {
                    came.insert(attempt.guid);
                } else {
                    failed.insert(attempt.guid.clone(), attempt);
                }
            }
        }
        if next.is_some() {
            return Err(format!(
                "the webhook has over {MAX_PAGES} pages of deliveries to look through"
            )
            .into());
        }
        let mut missed = Vec::from_iter(failed.into_values().filter(|it| !came.contains(&it.guid)));
        missed.sort_by_key(|it| (it.delivered_at, it.id));
        Ok(missed)
    }

    async fn payload(
        &mut self,
        hook: u64,
        attempt: &Attempt,
    ) -> Result<Option<Box<RawValue>>, Fault> {
        match self
            .get::<Delivery>(&self.url(&format!("/{hook}/deliveries/{}", attempt.id)))
            .await
        {
            Ok((delivery, _)) => Ok(delivery.request.payload),
            Err(fault) if fault.status == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    fn url(&self, rest: &str) -> Url {
        format!("{}{rest}", self.hooks)
            .parse()
            .expect("only a path and a query are added")
    }

    /// Returns an answer, and the URL of its next page.
    async fn get<T: DeserializeOwned>(&mut self, url: &Url) -> Result<(T, Option<Url>), Fault> {
        let (path, limit, none) = (url.path(), self.poll_config.timeout, Validators::default());
        let reply = timeout(limit, self.fetcher.get(url, &none, MAX_ANSWER)).await;
        let reply = reply.map_err(|_| format!("{path} gave no whole answer within {limit:?}"))?;
        let reply = reply.map_err(|fault| {
            let is_denied =
                fault.retry_after.is_none() && fault.status.is_some_and(|it| it.is_client_error());
            let advice = if is_denied {
                "; check the name, and that the token may read its webhooks"
            } else {
                ""
            };
            Fault {
                cause: format!("at {path}, {}{advice}", fault.cause),
                ..fault
            }
        })?;
        if reply
            .next
            .as_ref()
            .is_some_and(|it| it.origin() != url.origin())
        {
            return Err(
                format!("{path} goes on at another origin, where the token is not sent").into(),
            );
        }
        let answer = serde_json::from_slice(&reply.body);
        Ok((
            answer.map_err(|error| format!("the answer at {path} cannot be read: {error}"))?,
            reply.next,
        ))
    }
}
