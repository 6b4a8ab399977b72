//! Conversions between Rust values and PostgreSQL rows.

use std::error::Error;

use bytes::BytesMut;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::statement::{BoxError, Parameter};
use crate::protocol::{Event, Position, Tenant};
use crate::store::{
    AttemptId, Digest, Key, MessageId, RequestNumber, Result, StoreError, Stored,
    SubscriptionParams,
};
use crate::time::WallTime;

macro_rules! bigint_columns {
    ($($name:ident),*) => {$(
        impl Parameter for $name {
            const TYPE: Type = Type::INT8;
            const LIST: Type = Type::INT8_ARRAY;
        }

        impl ToSql for $name {
            fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, BoxError> {
                self.0.to_sql(kind, out)
            }

            fn accepts(kind: &Type) -> bool {
                *kind == Type::INT8
            }

            to_sql_checked!();
        }

        impl FromSql<'_> for $name {
            fn from_sql(kind: &Type, raw: &[u8]) -> std::result::Result<Self, BoxError> {
                i64::from_sql(kind, raw).map(Self)
            }

            fn accepts(kind: &Type) -> bool {
                *kind == Type::INT8
            }
        }
    )*};
}

bigint_columns!(AttemptId, Key, MessageId, Position, RequestNumber, WallTime);

pub(super) fn event(row: &Row) -> Result<Event> {
    Ok(Event {
        position: row.try_get("position")?,
        id: row.try_get("id")?,
        tenant: tenant(row)?,
        name: row.try_get("name")?,
        timestamp: row.try_get("timestamp")?,
        received_at: row.try_get("received_at")?,
        audience: json(row, "audience")?,
        traceparent: row.try_get("traceparent")?,
        data: row.try_get("data")?,
    })
}

pub(super) fn stored(row: &Row) -> Result<Stored> {
    let params = SubscriptionParams {
        id: row.try_get("id")?,
        principal: row.try_get("principal")?,
        tenant: tenant(row)?,
        scopes: json(row, "scopes")?,
        credential: row.try_get("credential")?,
        name: row.try_get("name")?,
        arguments: row.try_get("arguments")?,
        url: row.try_get("url")?,
        dialect: word(row, "dialect")?,
        secret: row.try_get::<_, Option<_>>("secret")?.unwrap_or_default(),
        previous_secret: Option::zip(
            row.try_get("previous_secret")?,
            row.try_get("previous_secret_until")?,
        ),
        expires_at: row.try_get("expires_at")?,
    };
    Ok(Stored {
        key: row.try_get("key")?,
        start: row.try_get("start")?,
        paused: serde_json::from_value(row.try_get::<_, Option<&str>>("paused")?.into())?,
        params,
    })
}

/// Reads what [`tenant_column`](crate::store::tenant_column) wrote.
pub(super) fn tenant(row: &Row) -> Result<Option<Tenant>> {
    Ok(Tenant::new(row.try_get("tenant")?))
}

/// The columns of `digests d` that [`digest`] reads.
pub(super) const DIGEST: &str =
    "d.id AS digest_id, first, d.position AS through, closed_at, withheld";

/// Reads the [`DIGEST`] columns of a row. `None` if they are null, because an outer join found no digest.
pub(super) fn digest(row: &Row) -> Result<Option<Digest>> {
    let Some(id) = row.try_get("digest_id")? else {
        return Ok(None);
    };
    Ok(Some(Digest {
        id,
        first: row.try_get("first")?,
        through: row.try_get("through")?,
        closed_at: row.try_get("closed_at")?,
        withheld: json(row, "withheld")?,
    }))
}

/// Reads a column of JSON text. An SQL null is read as a JSON null.
pub(super) fn json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(
        row.try_get::<_, Option<&str>>(column)?.unwrap_or("null"),
    )?)
}

/// Reads a column that holds the name of an enum's variant.
pub(super) fn word<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_value(
        row.try_get::<_, &str>(column)?.into(),
    )?)
}

/// Encodes rows as the JSON array that `json_populate_recordset` reads.
pub(super) fn array(rows: impl Iterator<Item = Value>) -> String {
    rows.collect::<Value>().to_string()
}

/// Encodes bytes as the text that `json_populate_record` reads into a `bytea`.
pub(super) fn bytea(bytes: &[u8]) -> String {
    bytes
        .iter()
        .fold(r"\x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

/// Makes a text safe to search for. PostgreSQL's text cannot hold NUL, so a search for a text with one would be an
/// error. Such a text is replaced by the empty text, so that the search just finds nothing.
pub(super) fn searchable(text: &str) -> String {
    if text.contains('\0') {
        String::new()
    } else {
        text.to_owned()
    }
}

pub(super) fn missing() -> StoreError {
    StoreError("a row that the store always has is missing".into())
}

/// Describes an error with its cause, since the driver's own message gives only the kind of error. The database's
/// `DETAIL` is left out, because it can quote rows.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => format!("the database said: {}", refusal.message()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(describe(&error))
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self(format!("a row cannot be read: {error}"))
    }
}
