//! Installing the schema and the event types without running a server, for an app's test database.

use super::dial::Dialer;
use super::open::{prepare, scalar};
use crate::catalog::Catalog;
use crate::store::{InForce, OpenError};

/// Installs the schema in a PostgreSQL database, with these event types, so that `mcp_events.publish` works there with
/// no server.
///
/// Running it again replaces the event types. But once a server has opened the store, it only adds the event types that
/// the store lacks.
pub async fn install_schema(url: &str, catalog: &Catalog) -> Result<(), OpenError> {
    let (_, mut connection) = Dialer::start(url).await?;
    let transaction = prepare(&mut connection.client, true).await?;
    if scalar(&transaction, "SELECT key_fingerprint = '' FROM store").await? {
        let clear = "DELETE FROM event_types; DELETE FROM tenant_fields";
        transaction.batch_execute(clear).await?;
    }
    let add = "WITH added AS (
                   INSERT INTO event_types VALUES ($1, $2, $3, head()) ON CONFLICT DO NOTHING RETURNING name
               )
               INSERT INTO tenant_fields SELECT name, $4::text FROM added WHERE $4::text IS NOT NULL ON CONFLICT DO NOTHING";
    for it in InForce::all_of(catalog) {
        transaction
            .execute(add, &[&it.name, &it.payload_schema, &it.rules, &it.tenant])
            .await?;
    }
    transaction.commit().await?;
    connection.close().await;
    Ok(())
}
