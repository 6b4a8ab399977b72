//! Waking a local agent with `watch` and `channel`. This file has what their tests share.

mod arguments;
mod channel;
mod exec;
mod failures;
mod other_servers;
mod state;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokio::io::{BufReader, Lines};
use tokio::net::TcpSocket;
use tokio::process::{Child, ChildStderr};

use crate::kit::{lines, reserve};
use crate::support::{Finished, Server, command, eventually, line_with, state_home};

/// Each run adds its input and an empty line to the file `runs`.
const RECORD: &str = "{ cat; echo; } > run; cat run >> runs";

/// A server whose address is in its config, and stays across a restart.
pub(crate) struct Home {
    pub(crate) server: Server,
    _reserved: TcpSocket,
}

pub(crate) struct Watcher {
    pub(crate) child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Home {
    pub(crate) async fn start(changes: &str) -> Self {
        let (reserved, address) = reserve();
        let server = Server::start(&format!("listen = '{address}'\n{changes}")).await;
        Self {
            server,
            _reserved: reserved,
        }
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Watcher {
        let mut child = command(self.server.directory(), arguments).spawn().unwrap();
        Watcher {
            log: lines(&mut child.stderr),
            child,
        }
    }

    /// Of comments.
    pub(crate) async fn watch(&self, flags: &[&str]) -> Watcher {
        let mut watcher = self.spawn(&[&["watch", "comment.created"], flags].concat());
        watcher.said("watching").await;
        watcher
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.server.directory().join(name)
    }

    /// The ids that each run got, once one has had this id.
    pub(crate) async fn runs_up_to(&self, id: &str) -> Value {
        let wanted = format!("\"eventId\":\"{id}\"");
        let read = async || {
            fs::read_to_string(self.path("runs"))
                .ok()
                .filter(|it| it.contains(&wanted) && it.ends_with("\n\n"))
        };
        let id = |line: &str| line.parse::<Value>().unwrap()["eventId"].take();
        let text = eventually(&wanted, read).await;
        text.split_terminator("\n\n")
            .map(|run| Value::from_iter(run.lines().map(id)))
            .collect()
    }
}

impl Watcher {
    pub(crate) async fn said(&mut self, text: &str) -> String {
        line_with(&mut self.log, text).await
    }

    pub(crate) async fn code(mut self) -> Option<i32> {
        eventually("the watcher to exit", async || {
            self.child.try_wait().unwrap()
        })
        .await
        .code()
    }
}

/// An agent that fails if an event's id starts with `bad` or the file `down` exists, and else adds its input to `handled`.
const AGENT: &str = r#"input=$(cat); case $input in *'"eventId":"bad'*) exit 1; esac; [ ! -e down ] && printf '%s\n' "$input" >> handled"#;

/// The ids in a file of events. A line that is still being written is left out.
fn ids(path: &Path) -> Vec<String> {
    ids_in(&fs::read_to_string(path).unwrap_or_default())
}

fn ids_in(text: &str) -> Vec<String> {
    let id = |line: &str| Some(line.parse::<Value>().ok()?["eventId"].as_str()?.to_owned());
    text.lines().filter_map(id).collect()
}

/// Runs `watch --once`, which must succeed.
async fn once(home: &Home, arguments: &[&str]) -> Finished {
    let finished = home
        .server
        .run(&[&["watch", "--once"], arguments].concat(), b"")
        .await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished
}

fn default_files(home: &Home) -> Vec<PathBuf> {
    let folder = state_home(home.server.directory()).join("mcp-events");
    fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect()
}
