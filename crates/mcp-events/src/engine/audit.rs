//! The audit log: the changes that a restore must not undo, and repeating them after one.
//!
//! Each change is logged with a signed record of itself, and its id is written to the store. So a change is missing
//! from a restored store exactly if its id is missing. The signature keeps out whatever a stranger gets a log to quote.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Engine, Events, key_values};
use crate::crypto;
use crate::error::OperationError;
use crate::report::{Erasure, Revocation};
use crate::store::StoreError;
use crate::time::WallTime;

const TARGET: &str = "mcp_events::audit";
/// What follows this in a line of the log is a signed record. A record needs no escaping in any log format.
const MARK: &str = "audit.v1.";
/// The prefix of the ids in the key-value table.
const KEYS: &str = "audit/";
/// How long the store remembers an id, which bounds their number. An older record cannot be repeated.
const MEMORY: Duration = Duration::from_secs(366 * 24 * 3600);

/// This is a stored format, as is [`Record`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Change {
    Revocation(Revocation),
    Erasure(Erasure),
    RemovedConnection { source: String, id: String },
    ChangedSecret { source: String, id: String },
}

#[derive(Serialize, Deserialize)]
struct Record {
    at: WallTime,
    id: String,
    change: Change,
}

impl Record {
    /// Keys sort by time, so that the old ones are a range.
    fn key(&self) -> String {
        format!("{KEYS}{}/{}", self.at.rfc3339(), self.id)
    }
}

/// What [`Events::reapply`] did with a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reapplied {
    /// The store had the change already.
    Present,
    /// The change was made more than a year ago, so the store no longer knows whether it has the change.
    TooOld,
    /// The change was made again. The text says what it was, and what it did.
    Repeated(String),
}

impl Events {
    /// Repeats the erasure, revocation or removal of a connection that a line of the log records, unless the store has
    /// that change already. Returns `None` if the line records no change. The order of the lines does not matter.
    ///
    /// After a restore, open the store [without delivery](super::Builder::without_delivery), and pass every line that
    /// was logged with the target `mcp_events::audit`. A record that is damaged, or that another store made, is
    /// [`OperationError::Invalid`].
    pub async fn reapply(&self, line: &str) -> Result<Option<Reapplied>, OperationError> {
        // The record is a line's last field. What comes before it can quote a user.
        let Some((_, signed)) = line.rsplit_once(MARK) else {
            return Ok(None);
        };
        let mut signed = signed.split(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it));
        let json = self
            .engine()
            .keys
            .verify_record(signed.next().unwrap_or_default());
        let record: Option<Record> = json.and_then(|json| serde_json::from_slice(&json).ok());
        let record = record.ok_or_else(|| {
            OperationError::Invalid("its record is damaged, or belongs to another store".into())
        })?;
        if WallTime::now().since(record.at) > MEMORY {
            return Ok(Some(Reapplied::TooOld));
        }
        if self.key_values().get::<()>(&record.key()).await?.is_some() {
            return Ok(Some(Reapplied::Present));
        }
        let outcome = match self.repeat(&record.change).await {
            // The config no longer has the event type or the argument that the change names.
            Err(OperationError::Invalid(cause)) => format!("Nothing matches, because {cause}."),
            outcome => outcome?,
        };
        self.engine().remember(&record).await?;
        Ok(Some(Reapplied::Repeated(format!(
            "{} {outcome}",
            describe(&record.change)
        ))))
    }

    /// Makes a change again, and says what that did.
    ///
    /// A request that names no tenant was accepted because only one tenant had that principal or event at the time. If
    /// the restored store has more, the others had gone by then. So the request applies to all tenants.
    async fn repeat(&self, change: &Change) -> Result<String, OperationError> {
        Ok(match change {
            Change::Revocation(asked) => {
                let all_tenants = asked.tenant.is_none();
                let ended = self
                    .revoke_matching(&Revocation {
                        all_tenants,
                        ..asked.clone()
                    })
                    .await?;
                format!("Subscriptions: {ended}.")
            }
            Change::Erasure(asked) => {
                let all_tenants = asked.tenant.is_none();
                let erased = self
                    .erase(&Erasure {
                        all_tenants,
                        ..asked.clone()
                    })
                    .await?;
                format!(
                    "Events: {}. Subscriptions: {}.",
                    erased.events, erased.subscriptions
                )
            }
            Change::RemovedConnection { source, id } => {
                let removed = self.source(source).remove_connection(id).await?;
                format!("Connections: {}.", u8::from(removed))
            }
            Change::ChangedSecret { source, id } => match self.source(source).connection(id).await?
            {
                Some(_) => {
                    "It has its old secret back, since no secret is logged. Change it again.".into()
                }
                None => "That connection is gone.".into(),
            },
        })
    }
}

impl Engine {
    /// Logs a change once it is complete. A backup from the middle of the change then lacks its id.
    pub(super) async fn audit(&self, change: Change) {
        let record = Record {
            at: WallTime::now(),
            id: crypto::random_id(),
            change,
        };
        let signed = self
            .keys
            .sign_record(serde_json::json!(record).to_string().as_bytes());
        tracing::info!(target: TARGET, record = %format_args!("{MARK}{signed}"), "{}", describe(&record.change));
        if let Err(cause) = self.remember(&record).await {
            tracing::warn!(%cause, "cannot note a change in the store, so `reapply` would repeat it");
        }
    }

    /// Stores a record's id, and deletes the ids that are too old.
    async fn remember(&self, record: &Record) -> Result<(), StoreError> {
        self.store
            .swap_value(key_values::row(&self.keys, &record.key(), 0, b"null"))
            .await?;
        let oldest = format!("{KEYS}{}", (WallTime::now() - MEMORY).rfc3339());
        for old in self.store.values(KEYS, &oldest).await? {
            self.store.delete_value(&old.key).await?;
        }
        Ok(())
    }
}

fn describe(change: &Change) -> String {
    let given = |mut request: serde_json::Value| {
        if let Some(fields) = request.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != false);
        }
        request
    };
    match change {
        Change::Revocation(request) => format!("revoked {}.", given(serde_json::json!(request))),
        Change::Erasure(request) => format!("erased {}.", given(serde_json::json!(request))),
        Change::RemovedConnection { source, id } => {
            format!("removed a connection to {source}, {id}.")
        }
        Change::ChangedSecret { source, id } => {
            format!("changed the secret of a connection to {source}, {id}.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Catalog, StaticTokens};

    #[tokio::test]
    async fn an_id_is_forgotten_after_a_year_and_its_record_is_then_not_repeated() {
        let directory = tempfile::tempdir().unwrap();
        let store = directory.path().join("events.db").display().to_string();
        let builder = Events::builder(store, Catalog::new([]).unwrap(), StaticTokens::default());
        let events = builder.open().await.unwrap();
        let engine = events.engine();
        for (days, outcome) in [(367, Reapplied::TooOld), (365, Reapplied::Present)] {
            let record = Record {
                at: WallTime::now() - Duration::from_secs(days * 24 * 3600),
                id: days.to_string(),
                change: Change::Erasure(Erasure::default()),
            };
            engine.remember(&record).await.unwrap();
            let line = MARK.to_owned()
                + &engine
                    .keys
                    .sign_record(&serde_json::to_vec(&record).unwrap());
            assert_eq!(events.reapply(&line).await.unwrap(), Some(outcome));
        }
        let left = events.key_values().list::<()>(KEYS).await.unwrap();
        assert!(matches!(&left[..], [only] if only.key.ends_with("/365")));
    }
}
