//! What a release stored opens whole in every later one. Each folder here holds stores that one release wrote.

mod migrating;
mod with_tenants;
mod without_tenants;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Database, Server};

/// Nothing in a fixture may age out, however long after its making it is opened.
const TIMELESS: &str = "
    retention = '36500d'
    delivery = { retry = ['3s', '1h'], max_ttl = 'never', suspend_after = '36500d', abandon_after = '36500d' }";
const SQLITE_FILES: [&str; 2] = ["events.db", "events.db.key"];

#[derive(Clone, Copy)]
enum Scenario {
    WithoutTenants,
    WithTenants,
}

/// Each folder is named after the commit that wrote it.
const FIXTURES: [(&str, Scenario); 3] = [
    ("5ce0207", Scenario::WithoutTenants),
    ("009c937", Scenario::WithoutTenants),
    ("009c937-tenants", Scenario::WithTenants),
];

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/integration/released")
        .join(name)
}

/// A server that has not started, on a copy of a fixture's SQLite store.
fn on_sqlite(name: &str) -> Server {
    let server = Server::prepare_on(None, TIMELESS);
    for file in SQLITE_FILES {
        fs::copy(folder(name).join(file), server.directory().join(file)).unwrap();
    }
    server
}

/// The same on PostgreSQL.
async fn on_postgres(name: &str) -> (Server, Database) {
    let database = Database::required();
    let dump = fs::read_to_string(folder(name).join("postgres.sql")).unwrap();
    database.execute(&dump).await;
    (
        Server::prepare_on(Some(database.clone()), TIMELESS),
        database,
    )
}

#[tokio::test]
async fn a_released_sqlite_store_opens_whole() {
    for (name, scenario) in FIXTURES {
        let handed_out = folder(name).join("sqlite.json");
        scenario
            .assert_opens_whole(on_sqlite(name), &handed_out)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_released_postgres_store_opens_whole() {
    for (name, scenario) in FIXTURES {
        let (server, _) = on_postgres(name).await;
        let handed_out = folder(name).join("postgres.json");
        scenario.assert_opens_whole(server, &handed_out).await;
    }
}

/// Not a test. It has the binary in `MCP_EVENTS_TEST_RELEASED` write each of the `FIXTURES` that has no folder yet.
#[tokio::test]
#[ignore = "needs PostgreSQL, pg_dump and a released binary"]
async fn write_fixtures() {
    let missing = FIXTURES
        .into_iter()
        .filter(|(name, _)| !folder(name).exists());
    for (name, scenario) in missing {
        let folder = folder(name);
        fs::create_dir(&folder).unwrap();
        let mut server = Server::prepare_on(None, TIMELESS);
        scenario
            .fill(&mut server, &folder.join("sqlite.json"))
            .await;
        for file in SQLITE_FILES {
            fs::copy(server.directory().join(file), folder.join(file)).unwrap();
        }

        let database = Database::required();
        let mut server = Server::prepare_on(Some(database.clone()), TIMELESS);
        scenario
            .fill(&mut server, &folder.join("postgres.json"))
            .await;
        let dump = std::process::Command::new("pg_dump")
            .args(["--rows-per-insert=1000", "--no-owner", &database.url])
            .output();
        let dump = String::from_utf8(dump.unwrap().stdout).unwrap();
        assert!(dump.contains("dump complete"));
        // A line that starts with a backslash is for psql.
        let statements = dump
            .split_inclusive('\n')
            .filter(|it| !it.starts_with('\\'));
        fs::write(folder.join("postgres.sql"), String::from_iter(statements)).unwrap();
    }
}

/// `handed_out` is a file of what the release told its clients, such as cursors and ids.
impl Scenario {
    async fn fill(self, server: &mut Server, handed_out: &Path) {
        let binary = std::env::var_os("MCP_EVENTS_TEST_RELEASED");
        server.binary = binary.expect("set MCP_EVENTS_TEST_RELEASED").into();
        let told = match self {
            Self::WithoutTenants => without_tenants::fill(server).await,
            Self::WithTenants => with_tenants::fill(server).await,
        };
        fs::write(handed_out, format!("{told:#}\n")).unwrap();
    }

    async fn assert_opens_whole(self, server: Server, handed_out: &Path) {
        let told: Value = fs::read_to_string(handed_out).unwrap().parse().unwrap();
        match self {
            Self::WithoutTenants => without_tenants::assert_opens_whole(server, told).await,
            Self::WithTenants => with_tenants::assert_opens_whole(server, told).await,
        }
    }
}
