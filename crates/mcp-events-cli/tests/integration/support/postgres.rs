//! A PostgreSQL server of a test's own, which the test may promote, restore or reconfigure.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::Database;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/postgres");

pub(crate) struct Postgres {
    pub(crate) database: Database,
    pub(crate) port: u16,
    directory: TempDir,
}

impl Postgres {
    pub(crate) async fn start() -> Self {
        Self::launch("start", &[]).await
    }

    /// Starts a standby of this server.
    pub(crate) async fn standby(&self) -> Self {
        Self::launch("follow", &[&self.database.url]).await
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Runs one of PostgreSQL's programs in the server's directory, as the server's owner.
    pub(crate) async fn run(&self, words: &[&str]) {
        script("run", self.directory(), words).await;
    }

    pub(crate) async fn control(&self, words: &[&str]) {
        self.run(&[&["pg_ctl", "--pgdata=data", "--log=log", "--wait"], words].concat())
            .await;
    }

    pub(crate) async fn set(&self, name: &str, value: &str) {
        self.database
            .execute(&format!("ALTER SYSTEM SET {name} = '{value}'"))
            .await;
        self.control(&["reload"]).await;
    }

    pub(crate) async fn dump(&self) {
        self.run(&[
            "pg_dump",
            "--schema=mcp_events",
            "--format=custom",
            "--file=dump",
            &self.database.url,
        ])
        .await;
    }

    /// Restores the dump as the guide says to.
    pub(crate) async fn restore(&self) {
        self.run(&[
            "pg_restore",
            "--clean",
            "--if-exists",
            "--dbname",
            &self.database.url,
            "dump",
        ])
        .await;
    }

    async fn launch(action: &str, arguments: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let url = script(action, directory.path(), arguments).await;
        let port = url::Url::parse(&url).unwrap().port().unwrap();
        Self {
            database: Database { url },
            port,
            directory,
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This fails if the test has stopped the server already.
        drop(
            Command::new(SCRIPT)
                .arg("stop")
                .arg(self.directory())
                .output(),
        );
    }
}

async fn script(action: &str, directory: &Path, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::new(SCRIPT);
    let done = command
        .arg(action)
        .arg(directory)
        .args(arguments)
        .output()
        .await
        .unwrap();
    assert!(
        done.status.success(),
        "{}",
        String::from_utf8_lossy(&done.stderr)
    );
    String::from_utf8(done.stdout).unwrap().trim().into()
}
