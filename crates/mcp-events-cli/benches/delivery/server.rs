//! The server under test, as a process with a fresh store on the disk that holds `target`.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::client::{Publisher, TOKEN, spread};
use crate::receiver::Receiver;
use crate::{SECRET, data};

pub(crate) struct Server {
    pub(crate) address: String,
    pub(crate) admin_address: String,
    pub(crate) origin: String,
    logged: Arc<AtomicUsize>,
    program: PathBuf,
    child: Child,
    pub(crate) directory: TempDir,
}

impl Server {
    /// `top` is further top-level keys for the config.
    pub(crate) async fn start(receiver: &Receiver, top: &str) -> Self {
        Self::start_program(program(), receiver, top).await
    }

    pub(crate) async fn start_program(program: PathBuf, receiver: &Receiver, top: &str) -> Self {
        let config = format!(
            r#"{top}
            listen = "127.0.0.1:0"
            admin = {{ listen = "127.0.0.1:0", token = "{TOKEN}" }}
            auth.tokens = [{{ token = "{TOKEN}", principal = "bench" }}]
            delivery = {{ allowed_networks = ["127.0.0.1/32"], extra_ca = {:?} }}
            limits = {{ subscriptions_per_principal = 2000000, streams_per_principal = 20000, challenges_per_minute = 9999 }}
            [[events]]
            name = "bench"
            access = "authenticated"
            filters.tag = {{ field = "/text", match = "not" }}
            input_schema = {{ type = "object", properties = {{ topic = {{ type = "string" }}, tag = {{}} }} }}
            payload_schema.type = "object"
            payload_schema.required = ["topic", "text"]
            payload_schema.properties = {{ topic = {{ type = "string" }}, text = {{ type = "string" }} }}"#,
            receiver.certificate,
        );
        Self::configure(program, receiver, &config).await
    }

    pub(crate) async fn with_config(receiver: &Receiver, config: &str) -> Self {
        Self::configure(program(), receiver, config).await
    }

    async fn configure(program: PathBuf, receiver: &Receiver, config: &str) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::write(directory.path().join("mcp-events.toml"), config).unwrap();
        Self::launch(program, directory, receiver.origin.clone()).await
    }

    pub(crate) async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub(crate) async fn crash_and_restart(self) -> Self {
        self.crash_and_restart_after(|| ()).await
    }

    pub(crate) async fn crash_and_restart_after(mut self, meanwhile: impl FnOnce()) -> Self {
        self.child.kill().await.unwrap();
        meanwhile();
        Self::launch(self.program, self.directory, self.origin).await
    }

    /// Makes `count` subscriptions to the receiver's `path`, each to the topic that `topic` gives it.
    pub(crate) async fn subscribe(
        &self,
        path: &str,
        count: usize,
        topic: impl Fn(usize) -> String,
    ) {
        let delivery =
            json!({ "mode": "webhook", "url": format!("{}{path}", self.origin), "secret": SECRET });
        spread(&self.address, 128, count, async |connection, number| {
            let arguments = json!({ "topic": topic(number), "tag": number });
            connection
                .call(
                    "events/subscribe",
                    json!({ "name": "bench", "arguments": arguments, "delivery": delivery }),
                )
                .await;
        })
        .await;
    }

    pub(crate) async fn publish(
        &self,
        topic: &str,
        count: usize,
        batch: usize,
        connections: usize,
    ) {
        let sizes = (0..count)
            .step_by(batch)
            .map(|sent| batch.min(count - sent))
            .collect::<Vec<_>>();
        let publishers = (0..connections).map(|first| {
            let (address, topic) = (self.admin_address.clone(), topic.to_owned());
            let sizes: Vec<_> = sizes
                .iter()
                .copied()
                .skip(first)
                .step_by(connections)
                .collect();
            tokio::spawn(async move {
                let mut publisher = Publisher::open(&address).await;
                for run in sizes.chunk_by(usize::eq) {
                    publisher.repeat(&events(&topic, run[0]), run.len()).await;
                }
            })
        });
        futures_util::future::try_join_all(publishers)
            .await
            .unwrap();
    }

    /// The most memory that it has held, in MiB.
    pub(crate) fn peak_memory(&self) -> f64 {
        peak_memory(&self.child)
    }

    /// Returns the CPU time that the server has used, in seconds.
    pub(crate) fn cpu(&self) -> f64 {
        cpu(&self.child)
    }

    /// The bytes that it has logged since it began to serve.
    pub(crate) fn logged(&self) -> usize {
        self.logged.load(Ordering::Relaxed)
    }

    async fn launch(program: PathBuf, directory: TempDir, origin: String) -> Self {
        let mut child = Command::new(&program)
            .arg("serve")
            .current_dir(&directory)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (mut log, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !said.contains("serving MCP") {
            assert!(log.read_line(&mut said).await.unwrap() > 0, "{said}");
        }
        let logged = Arc::new(AtomicUsize::new(0));
        let counter = logged.clone();
        tokio::spawn(async move {
            while let Ok(length @ 1..) = log.read_line(&mut String::new()).await {
                counter.fetch_add(length, Ordering::Relaxed);
            }
        });
        let mut addresses = said
            .rsplit("http://")
            .map(|rest| rest.split(['/', '\n']).next().unwrap().to_owned());
        Self {
            admin_address: addresses.next().unwrap(),
            address: addresses.next().unwrap(),
            origin,
            logged,
            program,
            child,
            directory,
        }
    }
}

pub(crate) fn program() -> PathBuf {
    std::env::var_os("MCP_EVENTS").map_or(env!("CARGO_BIN_EXE_mcp-events").into(), PathBuf::from)
}

/// Returns the CPU time that a process has used, in seconds.
pub(crate) fn cpu(child: &Child) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", child.id().unwrap())).unwrap();
    let user_and_system = stat
        .rsplit_once(')')
        .unwrap()
        .1
        .split_whitespace()
        .skip(11)
        .take(2);
    user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / TICKS_A_SECOND
}

/// The most memory that a process has held, in MiB.
pub(crate) fn peak_memory(child: &Child) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id().unwrap()))
        .expect("Linux's /proc");
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// The body that publishes this many events.
pub(crate) fn events(topic: &str, count: usize) -> Bytes {
    let event = format!(r#"{{"name":"bench","data":{}}}"#, data(topic));
    if count == 1 {
        event.into()
    } else {
        format!("[{}]", vec![event; count].join(",")).into()
    }
}
