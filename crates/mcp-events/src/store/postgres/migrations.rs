//! Creating the schema, and bringing an older store up to date. The table `migrations` holds the version.

use std::time::{Duration, Instant};

use tokio_postgres::Transaction;

use super::open::scalar;
use crate::store::epochs::Epochs;
use crate::store::migration::{Migration, Step, batches};
use crate::store::{LEASE, OpenError};
use crate::time::WallTime;

const VERSION: usize = MIGRATIONS[MIGRATIONS.len() - 1].version;

const MIGRATIONS: &[Migration] = &[
    Migration {
        version: 2,
        steps: &[Step::Script(include_str!("migrations/2-retries-digests-and-diagnostics.sql"))],
    },
    Migration {
        version: 3,
        steps: &[
            Step::Script(include_str!("migrations/3-tenant-column.sql")),
            Step::Backfill {
                table: "events",
                statements: &["UPDATE events SET id = split_part(id, '@', 1), tenant = substr(id, strpos(id, '@') + 1)
                               WHERE position > $1 AND position <= $2 AND strpos(id, '@') > 0"],
            },
            Step::Script("ANALYZE events"),
        ],
    },
];

/// Brings the schema up to date. If there is none, it is created if `may_create` is true.
pub(super) async fn migrate(
    transaction: &Transaction<'_>,
    may_create: bool,
) -> Result<(), OpenError> {
    let create = "CREATE TABLE IF NOT EXISTS migrations (version bigint PRIMARY KEY)";
    transaction.batch_execute(create).await?;
    let found = "SELECT coalesce(max(version), 0) FROM migrations";
    match scalar::<i64>(transaction, found).await? as usize {
        VERSION => return Ok(()),
        0 if may_create => create_tables(transaction).await?,
        0 => {
            return Err(OpenError::Unavailable(
                "the schema mcp_events is gone, or is being restored".into(),
            ));
        }
        found @ ..VERSION => {
            wait_for_nodes_to_stop(transaction).await?;
            tracing::info!("migrating the store from schema version {found} to {VERSION}");
            for migration in MIGRATIONS.iter().filter(|it| it.version > found) {
                for step in migration.steps {
                    run(transaction, step).await?;
                }
            }
        }
        found => {
            return Err(OpenError::Newer {
                found,
                known: VERSION,
            });
        }
    }
    transaction
        .batch_execute(include_str!("functions.sql"))
        .await?;
    let record = "INSERT INTO migrations VALUES ($1)";
    transaction.execute(record, &[&(VERSION as i64)]).await?;
    Ok(())
}

async fn create_tables(transaction: &Transaction<'_>) -> Result<(), OpenError> {
    transaction
        .batch_execute(include_str!("schema.sql"))
        .await?;
    let epoch = Epochs::new_id(WallTime::now());
    let begin = "WITH store AS (INSERT INTO store VALUES ('', 0)), epochs AS (INSERT INTO epochs VALUES ($1))
                 INSERT INTO continuity (epoch, path) VALUES ($1, pg_relation_filepath('continuity'))";
    transaction.execute(begin, &[&epoch]).await?;
    Ok(())
}

/// Waits until no node is running, and fails if one still is after a lease's length. The wait is needed because a node
/// that was killed looks alive until its lease runs out.
async fn wait_for_nodes_to_stop(transaction: &Transaction<'_>) -> Result<(), OpenError> {
    let is_any_alive = "SELECT EXISTS (SELECT FROM nodes WHERE expires_at > clock_timestamp())";
    let deadline = Instant::now() + LEASE + Duration::from_secs(1);
    while scalar(transaction, is_any_alive).await? {
        if Instant::now() > deadline {
            return Err(OpenError::OlderNode);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn run(transaction: &Transaction<'_>, step: &Step) -> Result<(), OpenError> {
    match step {
        Step::Script(script) => transaction.batch_execute(script).await?,
        Step::Backfill { table, statements } => {
            let bounds = format!("SELECT min(position), max(position) FROM {table}");
            let bounds = transaction.query_one(&bounds, &[]).await?;
            for (after, through) in batches(bounds.try_get(0)?, bounds.try_get(1)?) {
                for statement in *statements {
                    transaction.execute(*statement, &[&after, &through]).await?;
                }
            }
        }
    }
    Ok(())
}
