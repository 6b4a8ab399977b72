//! This node's writer of the log, which does group commit: the publishes that arrive during one commit share the next.

use std::collections::HashSet;

use tokio::sync::{mpsc, oneshot};

use super::head::Head;
use super::pool::Pool;
use super::statement::query;
use crate::protocol::Event;
use crate::store::{Appended, Identity, Result, SeenChange, StoreError, Unstored, tenant_column};
use crate::time::WallTime;

const QUEUE: usize = 1024;
/// A group takes no more publishes once it has this many bytes, which is well inside PostgreSQL's limit on a message.
const GROUP_BYTES: usize = 8 << 20;

type Job = (Vec<Unstored>, oneshot::Sender<Result<Vec<Appended>>>);

pub(super) struct Appender(mpsc::Sender<Job>);

impl Appender {
    pub(super) fn start(pool: Pool, head: Head) -> Self {
        let (jobs, mut queue) = mpsc::channel::<Job>(QUEUE);
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let (mut bytes, mut group) = (size(&first), vec![first]);
                while bytes < GROUP_BYTES
                    && let Ok(job) = queue.try_recv()
                {
                    bytes += size(&job);
                    group.push(job);
                }
                let (batches, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
                let counts: Vec<usize> = batches.iter().map(Vec::len).collect();
                let events = batches.into_iter().flatten().collect();
                let appended = append(&pool, events, Condition::None, &head).await;
                let mut outcome = appended.map(|it| it.unwrap_or_default().into_iter());
                for (count, reply) in counts.into_iter().zip(replies) {
                    let own = outcome
                        .as_mut()
                        .map(|appended| appended.take(count).collect());
                    drop(reply.send(own.map_err(|error| error.clone())));
                }
            }
        });
        Self(jobs)
    }

    pub(super) async fn append(&self, events: Vec<Unstored>) -> Result<Vec<Appended>> {
        let (reply, result) = oneshot::channel();
        self.0.send((events, reply)).await.map_err(|_| stopped())?;
        result.await.map_err(|_| stopped())?
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.0.is_closed() {
            Err(stopped())
        } else {
            Ok(())
        }
    }
}

/// What is saved in the same statement as the events, and must not be outdated.
pub(super) enum Condition {
    None,
    Seen(SeenChange),
    /// The updates of watches, as JSON.
    Checks(String),
}

/// Appends events. Returns `None`, and stores nothing, if the condition is based on an outdated version.
pub(super) async fn append(
    pool: &Pool,
    mut events: Vec<Unstored>,
    condition: Condition,
    head: &Head,
) -> Result<Option<Vec<Appended>>> {
    let earlier_ids = claim(pool, &events).await?;
    for (unstored, earlier_id) in events.iter_mut().zip(&earlier_ids) {
        if let Some(id) = earlier_id {
            unstored.event.id.clone_from(id);
        }
    }
    let all = || events.iter();
    let column = |pick: fn(&Unstored) -> Option<&str>| all().map(pick).collect::<Vec<_>>();
    let audiences = all().map(|it| {
        it.event
            .audience
            .as_ref()
            .map(|audience| serde_json::json!(audience).to_string())
    });
    let only_if = |saved: &str| {
        query(format!(
            "SELECT (appended).* FROM (
                 SELECT mcp_events.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) AS appended
                 WHERE mcp_events.{saved} OFFSET 0
             ) once"
        ))
    };
    let mut statement = match condition {
        Condition::None => {
            query("SELECT * FROM mcp_events.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)")
        }
        Condition::Seen(_) => only_if("save_seen($12, $13, $14, $15, $16)"),
        Condition::Checks(_) => only_if("save_checks($12::json)"),
    };
    statement = statement
        .bind(column(|it| Some(tenant_column(it.event.tenant.as_ref()))))
        .bind(column(|it| Some(&it.event.id)))
        .bind(column(|it| Some(&it.event.name)))
        .bind(column(|it| Some(&it.event.timestamp)))
        .bind(audiences.collect::<Vec<_>>())
        .bind(column(|it| it.event.traceparent.as_deref()))
        .bind(column(|it| Some(&it.event.data)))
        .bind(column(|it| it.record.as_deref()))
        .bind(WallTime::now())
        .bind(head.epoch)
        .bind(head.known()?);
    statement = match condition {
        Condition::None => statement,
        Condition::Seen(change) => {
            let (items, hashes): (Vec<_>, Vec<_>) = change.items.into_iter().unzip();
            let statement = statement
                .bind(change.source)
                .bind(change.version)
                .bind(change.note);
            statement.bind(items).bind(hashes)
        }
        Condition::Checks(updates) => statement.bind(updates),
    };
    let Some(row) = pool.optional(statement).await? else {
        return Ok(None);
    };
    head.advance(row.try_get("head")?);
    let added = HashSet::<i64>::from_iter(row.try_get::<_, Vec<i64>>("added")?);
    let appended = |(earlier_id, place)| Appended {
        is_duplicate: !added.contains(&place),
        earlier_id,
    };
    Ok(Some(
        earlier_ids.into_iter().zip(1..).map(appended).collect(),
    ))
}

/// Claims each event's identity (its deduplication key) for the event's id. Returns, for each event, the different id
/// that had already claimed its identity, if any.
///
/// A claim commits before its event does. If the event is then never stored, a repeat of it is stored under the first
/// id.
async fn claim(pool: &Pool, events: &[Unstored]) -> Result<Vec<Option<String>>> {
    let claims = Vec::from_iter(
        events
            .iter()
            .filter_map(|it| Some((it.identity.as_ref()?, &it.event))),
    );
    let mut owners = Vec::<String>::new();
    if !claims.is_empty() {
        let column = |pick: for<'a> fn(&'a Identity, &'a Event) -> Option<&'a str>| {
            Vec::from_iter(claims.iter().map(|(identity, event)| pick(identity, event)))
        };
        let statement = query("SELECT mcp_events.claim($1, $2, $3, $4, $5, $6, $7)")
            .bind(column(|identity, _| Some(&identity.key)))
            .bind(column(|identity, _| identity.subject.as_deref()))
            .bind(column(|identity, _| identity.state.as_deref()))
            .bind(column(|_, event| Some(&event.id)))
            .bind(column(|_, event| Some(&event.name)))
            .bind(column(|_, event| {
                Some(tenant_column(event.tenant.as_ref()))
            }))
            .bind(WallTime::now());
        owners = pool.one(statement).await?.try_get(0)?;
    }
    let mut owners = owners.into_iter();
    let earlier_id = |it: &Unstored| {
        it.identity.as_ref()?;
        owners.next().filter(|id| *id != it.event.id)
    };
    Ok(events.iter().map(earlier_id).collect())
}

fn stopped() -> StoreError {
    StoreError("the writer of the log has stopped".into())
}

fn size((events, _): &Job) -> usize {
    events.iter().map(Unstored::size).sum()
}
