//! Creating the schema, and bringing an older store up to date. `PRAGMA user_version` holds the version.

use rusqlite::{Connection, Result};

use crate::store::migration::{Migration, Step, batches};

/// "MCPE", so that another program's database is never migrated by mistake.
pub(super) const APPLICATION_ID: i32 = 0x4d43_5045;
pub(super) const VERSION: usize = MIGRATIONS[MIGRATIONS.len() - 1].version;

const MIGRATIONS: &[Migration] = &[
    Migration {
        version: 2,
        steps: &[Step::Script(include_str!("migrations/2-retries-and-digests.sql"))],
    },
    Migration {
        version: 3,
        steps: &[Step::Script(include_str!("migrations/3-tenants-and-keyrings.sql"))],
    },
    Migration {
        version: 4,
        steps: &[Step::Script(include_str!("migrations/4-diagnostics-and-polls.sql"))],
    },
    Migration {
        version: 5,
        steps: &[Step::Script(include_str!("migrations/5-large-publishes.sql"))],
    },
    Migration {
        version: 6,
        steps: &[
            Step::Script(include_str!("migrations/6-tenant-column.sql")),
            // Deleting as it goes lets the new table reuse the old one's pages.
            Step::Backfill {
                table: "old_events",
                statements: &[
                    "INSERT INTO events
                     SELECT position, substr(id, instr(id || '@', '@') + 1), substr(id, 1, instr(id || '@', '@') - 1),
                            name, timestamp, received_at, audience, NULL, iif(octet_length(data), data, (
                                SELECT text FROM places JOIN parts ON parts.id = part
                                WHERE places.position = old_events.position AND kind = 'data'
                            ))
                     FROM old_events WHERE position > $1 AND position <= $2",
                    "DELETE FROM old_events WHERE position > $1 AND position <= $2",
                ],
            },
            Step::Script("DROP TABLE old_events; DROP TABLE places; DROP TABLE parts"),
        ],
    },
];

/// `found` is the store's version, and 0 for an empty file.
pub(super) fn migrate(connection: &mut Connection, found: usize) -> Result<()> {
    if found == VERSION {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    if found == 0 {
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    } else {
        tracing::info!("migrating the store from schema version {found} to {VERSION}");
        let due = MIGRATIONS.iter().filter(|it| it.version > found);
        for step in due.flat_map(|it| it.steps) {
            run(&transaction, step)?;
        }
    }
    transaction.pragma_update(None, "user_version", VERSION as i64)?;
    transaction.commit()?;
    // The write-ahead log may now be as large as the store.
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
}

fn run(connection: &Connection, step: &Step) -> Result<()> {
    match step {
        Step::Script(script) => connection.execute_batch(script),
        Step::Backfill { table, statements } => {
            let bounds = format!("SELECT min(position), max(position) FROM {table}");
            let (first, last) = connection.query_row(&bounds, [], |row| row.try_into())?;
            for batch in batches(first, last) {
                for statement in *statements {
                    connection.execute(statement, batch)?;
                }
            }
            Ok(())
        }
    }
}
