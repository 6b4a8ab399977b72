//! The test kit: `check`, `watch`, `sign` and `verify`.

mod bad_input;
mod faulty;
mod receiver;
mod server;
mod signatures;
mod watch;

use std::collections::BTreeSet;
use std::path::Path;

use axum::Router;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Lines};
use tokio::net::TcpListener;

use crate::support::{Finished, command, run};

/// Serves a router on a free port, and returns its origin.
pub(crate) async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    origin
}

/// An address for a process that others must be told of before it starts.
///
/// The socket is bound but does not listen, so the port goes to nobody else while it is kept.
pub(crate) fn reserve() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    // Only Linux lets a second socket share the port.
    (
        if cfg!(target_os = "linux") {
            socket
        } else {
            tokio::net::TcpSocket::new_v4().unwrap()
        },
        address,
    )
}

async fn kit(arguments: &[&str]) -> Finished {
    run(command(Path::new("."), arguments), b"").await
}

/// The names of the checks that have this status in a `--json` report.
fn named(finished: &Finished, status: &str) -> BTreeSet<String> {
    let report: Value =
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    let checks = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == status);
    checks
        .map(|check| check["name"].as_str().unwrap().to_owned())
        .collect()
}

fn set(names: &str) -> BTreeSet<String> {
    names.split_whitespace().map(str::to_owned).collect()
}

pub(crate) fn lines<R: AsyncRead + Unpin>(pipe: &mut Option<R>) -> Lines<BufReader<R>> {
    BufReader::new(pipe.take().unwrap()).lines()
}
