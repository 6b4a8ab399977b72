//! `mcp-events serve` as a process, with a directory of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use toml::Table;

use super::{
    Answer, BINARY, Client, Database, Finished, Receiver, command, command_of, eventually, http,
    outlast, receiver, run, signal,
};

pub(crate) const ADMIN: &str = "admin-token-0123456789";
pub(crate) const PUBLISHER: &str = "publish-token-0123456789";
/// Has the scope `tasks:read`, and works as a link.
pub(crate) const ALICE: &str = "alice-token-0123456789";
pub(crate) const BOB: &str = "bob-token-0123456789";

pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) admin_url: String,
    pub(crate) config: Table,
    /// Further variables for the process.
    pub(crate) environment: Vec<(&'static str, String)>,
    /// Further arguments for `serve`.
    pub(crate) flags: Vec<&'static str>,
    /// What the next launch runs.
    pub(crate) binary: PathBuf,
    /// `None` for SQLite.
    database: Option<Database>,
    child: Option<Child>,
    log: Arc<Mutex<String>>,
    directory: TempDir,
    http: reqwest::Client,
}

impl Server {
    /// Serves `config.toml` with these changes. Tables merge; any other value is replaced.
    pub(crate) async fn start(changes: &str) -> Self {
        Self::start_on(Database::from_environment(), changes).await
    }

    /// A server that has not started, on the store that the whole suite is being run on.
    pub(crate) fn prepare(changes: &str) -> Self {
        Self::prepare_on(Database::from_environment(), changes)
    }

    pub(crate) async fn start_on(database: Option<Database>, changes: &str) -> Self {
        let mut server = Self::prepare_on(database, changes);
        server.launch().await;
        server
    }

    pub(crate) fn prepare_on(database: Option<Database>, changes: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("ca.pem"), receiver::certificate()).unwrap();
        let mut server = Self {
            url: String::new(),
            admin_url: String::new(),
            config: include_str!("config.toml").parse().unwrap(),
            environment: Vec::new(),
            flags: Vec::new(),
            binary: BINARY.into(),
            database: database.clone(),
            child: None,
            log: Arc::default(),
            directory,
            http: http(),
        };
        server.configure(&database.as_ref().map(Database::config).unwrap_or_default());
        server.configure(changes);
        server
    }

    /// Changes `config` and writes it out.
    pub(crate) fn configure(&mut self, changes: &str) {
        merge(&mut self.config, changes.parse().unwrap());
        std::fs::write(
            self.directory().join("mcp-events.toml"),
            self.config.to_string(),
        )
        .unwrap();
    }

    /// Starts the process, on new ports.
    pub(crate) async fn launch(&mut self) {
        let mut child = command_of(&self.binary, self.directory(), &["serve"])
            .args(&self.flags)
            .envs(self.environment.clone())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        loop {
            let line = lines
                .next_line()
                .await
                .unwrap()
                .unwrap_or_else(|| panic!("it did not start: {}", self.log()));
            *self.log.lock() += &format!("{line}\n");
            if let Some((_, urls)) = line.split_once("serving MCP at ") {
                // In a JSON log, the line goes on after the message.
                let urls = urls.split('"').next().unwrap();
                let (url, admin_url) = urls.split_once("/mcp, and the admin API at ").unwrap();
                (self.url, self.admin_url) = (url.into(), admin_url.into());
                break;
            }
        }
        let log = self.log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *log.lock() += &format!("{line}\n");
            }
        });
        self.child = Some(child);
    }

    /// `kill -9`
    pub(crate) async fn kill(&mut self) {
        self.child.take().unwrap().kill().await.unwrap();
    }

    /// SIGTERM, which must end in exit code 0.
    pub(crate) async fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(
            self.child.take().unwrap().wait().await.unwrap().code(),
            Some(0)
        );
    }

    /// For a lone node. Its leases are cleared, so that the test need not wait for them to run out.
    pub(crate) async fn crash(&mut self) {
        self.kill().await;
        if let Some(database) = &self.database {
            database.execute("SELECT leave(id) FROM nodes").await;
        }
    }

    pub(crate) async fn crash_and_restart(&mut self) {
        self.crash().await;
        self.launch().await;
    }

    /// Changes the config, sends SIGHUP, and waits until the server has dealt with it.
    pub(crate) async fn reload(&mut self, changes: &str) {
        self.configure(changes);
        let before = self.log().matches("reloaded").count();
        self.signal("HUP");
        eventually("the reload", async || {
            (self.log().matches("reloaded").count() > before).then_some(())
        })
        .await;
    }

    pub(crate) fn signal(&self, name: &str) {
        signal(self.child.as_ref().unwrap(), name);
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn set_limit(&self, resource: rlimit::Resource, soft: u64) {
        let (process, hard) = (
            self.child.as_ref().unwrap().id().unwrap() as i32,
            resource.get_hard().unwrap(),
        );
        rlimit::prlimit(process, resource, Some((soft.min(hard), hard)), None).unwrap();
    }

    /// Later launches have this hard limit on open files.
    #[cfg(target_os = "linux")]
    pub(crate) fn limit_files(&mut self, files: usize) {
        self.launch_after(&format!("ulimit -n {files}"));
    }

    /// Later launches run this line of shell first, in the same process.
    #[cfg(target_os = "linux")]
    pub(crate) fn launch_after(&mut self, line: &str) {
        let script = format!("{line}; exec '{}' serve\n", self.binary.display());
        // The shell takes the launch's one argument for a script.
        std::fs::write(self.directory().join("serve"), script).unwrap();
        self.binary = "sh".into();
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn open_files(&self) -> usize {
        std::fs::read_dir(format!(
            "/proc/{}/fd",
            self.child.as_ref().unwrap().id().unwrap()
        ))
        .unwrap()
        .count()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            self.child.as_ref().unwrap().id().unwrap()
        ))
        .unwrap();
        status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
            << 10
    }

    /// The bytes that the process has written, to files and to sockets.
    #[cfg(target_os = "linux")]
    pub(crate) fn bytes_written(&self) -> usize {
        let counts = std::fs::read_to_string(format!(
            "/proc/{}/io",
            self.child.as_ref().unwrap().id().unwrap()
        ))
        .unwrap();
        counts
            .lines()
            .find_map(|line| line.strip_prefix("wchar: "))
            .unwrap()
            .parse()
            .unwrap()
    }

    pub(crate) async fn readiness(&self) -> u16 {
        self.get(format!("{}/readyz", self.admin_url)).await.status
    }

    pub(crate) async fn until_ready(&self) {
        eventually("readiness", async || {
            (self.readiness().await == 200).then_some(())
        })
        .await;
    }

    /// Waits until the live subscriptions, newest first, are in these states.
    pub(crate) async fn until_states(&self, states: &[&str]) {
        eventually(&format!("the states {states:?}"), async || {
            let live = self.items("subscriptions").await;
            live.iter().map(|it| &it["state"]).eq(states).then_some(())
        })
        .await;
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Changes the store behind the server's back.
    pub(crate) async fn sql(&self, statements: &str) {
        match &self.database {
            Some(database) => database.execute(statements).await,
            None => rusqlite::Connection::open(self.directory().join("events.db"))
                .unwrap()
                .execute_batch(statements)
                .unwrap(),
        }
    }

    /// Makes the store refuse new events and changes to subscriptions, or stop refusing them.
    pub(crate) async fn fail_writes(&self, failing: bool) {
        for (write, table) in [("INSERT", "events"), ("UPDATE", "subscriptions")] {
            let create = format!("CREATE TRIGGER no_{table} BEFORE {write} ON {table}");
            let statements = match (failing, self.database.is_some()) {
                (true, false) => format!("{create} BEGIN SELECT RAISE(ABORT, 'I/O error'); END"),
                (true, true) => format!(
                    "CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE io_error; END';
                     {create} FOR EACH ROW EXECUTE FUNCTION fail()"
                ),
                (false, false) => format!("DROP TRIGGER no_{table}"),
                (false, true) => format!("DROP TRIGGER no_{table} ON {table}"),
            };
            self.sql(&statements).await;
        }
    }

    /// Runs another command beside the server's config.
    pub(crate) async fn run(&self, arguments: &[&str], stdin: &[u8]) -> Finished {
        let mut command = command(self.directory(), arguments);
        command.envs(
            (!self.admin_url.is_empty()).then_some(("MCP_EVENTS_ADMIN_URL", &self.admin_url)),
        );
        run(command, stdin).await
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// Waits for a line of the log that holds `text`.
    pub(crate) async fn logged(&self, text: &str) -> String {
        eventually(text, async || {
            self.log()
                .lines()
                .find(|line| line.contains(text))
                .map(str::to_owned)
        })
        .await
    }

    /// A client that shows no sign of either dialect, and so is spoken to as ChatGPT.
    pub(crate) fn client(&self, token: &str) -> Client {
        Client::new(self.http.clone(), format!("{}/mcp", self.url), token)
    }

    pub(crate) async fn admin(
        &self,
        path: &str,
        token: &str,
        body: impl Into<reqwest::Body>,
    ) -> Answer {
        Answer::of(
            self.http
                .post(format!("{}{path}", self.admin_url))
                .bearer_auth(token)
                .body(body),
        )
        .await
    }

    pub(crate) async fn get(&self, url: String) -> Answer {
        Answer::of(self.http.get(url).bearer_auth(ADMIN)).await
    }

    /// The first page of a list under `/v1/`.
    pub(crate) async fn items(&self, list: &str) -> Vec<Value> {
        let answer = self.get(format!("{}/v1/{list}", self.admin_url)).await;
        answer.json["items"]
            .as_array()
            .unwrap_or_else(|| panic!("{answer:?}"))
            .clone()
    }

    /// One series, less the prefix that all have.
    pub(crate) async fn metric(&self, name: &str) -> f64 {
        let text = Answer::of(self.http.get(format!("{}/metrics", self.admin_url)))
            .await
            .text;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("mcp_events_{name} ")));
        value
            .unwrap_or_else(|| panic!("{name} is not in {text}"))
            .parse()
            .unwrap()
    }

    /// Publishes an event or a batch, which must be accepted.
    pub(crate) async fn publish(&self, events: Value) -> Value {
        let answer = self
            .admin("/v1/events", PUBLISHER, events.to_string())
            .await;
        assert_eq!(answer.status, 202, "{answer:?}");
        answer.json
    }

    /// Publishes one comment on `d1` for each id.
    pub(crate) async fn comment(&self, ids: impl IntoIterator<Item = impl ToString>) {
        let comment = |id: String| json!({ "name": "comment.created", "eventId": id, "data": { "doc": "d1" } });
        self.publish(ids.into_iter().map(|id| comment(id.to_string())).collect())
            .await;
    }

    /// Waits until this node has settled every delivery of every event so far. What has not come then never will.
    pub(crate) async fn caught_up(&self) {
        // An event of this very millisecond has no age yet.
        outlast(1).await;
        let has_none_waiting =
            async || self.metric("oldest_waiting_delivery_age_seconds").await == 0.0;
        eventually("delivery to catch up", async || {
            has_none_waiting().await.then_some(())
        })
        .await;
    }

    /// Sends a later event to a new callback, and waits for it. An attempt that was due would have come first.
    pub(crate) async fn sentinel(&self) {
        let (client, receiver, of_type) = (
            self.client(BOB),
            Receiver::start().await,
            json!({ "name": "typing.started" }),
        );
        client.subscribe(&receiver, of_type.clone()).await.result();
        self.publish(json!({ "name": "typing.started", "data": {} }))
            .await;
        receiver.attempts(1).await;
        client.unsubscribe(&receiver, of_type).await.result();
    }

    /// Has the server save where delivery stands, as it does before any list.
    pub(crate) async fn checkpointed(&self) {
        self.items("subscriptions").await;
    }

    /// The rows of a table in the store.
    pub(crate) async fn rows(&self, table: &str) -> i64 {
        match &self.database {
            Some(database) => {
                database
                    .number(&format!("SELECT count(*) FROM mcp_events.{table}"))
                    .await
            }
            None => {
                let store = rusqlite::Connection::open(self.directory().join("events.db")).unwrap();
                store
                    .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| {
                        row.get(0)
                    })
                    .unwrap()
            }
        }
    }

    /// Which of these texts are anywhere in the store: in the bytes of SQLite's files, or in PostgreSQL's rows.
    pub(crate) async fn traces<'a>(&self, texts: &[&'a str]) -> Vec<&'a str> {
        let mut stored = String::new();
        if let Some(database) = &self.database {
            let rows = "SELECT query_to_xml('SELECT * FROM mcp_events.' || tablename, false, false, '')::text
                        FROM pg_tables WHERE schemaname = 'mcp_events'";
            for table in database.connect().await.query(rows, &[]).await.unwrap() {
                stored += table.get(0);
            }
        }
        for file in ["events.db", "events.db-wal"] {
            let bytes = std::fs::read(self.directory().join(file)).unwrap_or_default();
            stored += &String::from_utf8_lossy(&bytes);
        }
        texts
            .iter()
            .copied()
            .filter(|text| stored.contains(text))
            .collect()
    }

    /// It must be answered 200.
    pub(crate) async fn erase(&self, erasure: Value) -> Value {
        let answer = self.admin("/v1/erasures", ADMIN, erasure.to_string()).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json
    }

    pub(crate) async fn revoke(&self, revocation: Value) -> Value {
        self.admin("/v1/revocations", ADMIN, revocation.to_string())
            .await
            .json
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{log:.6000}");
        } else {
            for forbidden in ["panicked", "-token-0123456789", "whsec_"] {
                assert!(
                    !log.contains(forbidden),
                    "{forbidden} is in the log:\n{log}"
                );
            }
        }
    }
}

fn merge(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(toml::Value::Table(base)), toml::Value::Table(changes)) => merge(base, changes),
            (_, change) => drop(base.insert(key, change)),
        }
    }
}
