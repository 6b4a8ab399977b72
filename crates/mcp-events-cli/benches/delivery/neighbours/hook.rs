//! An app's authorization hook, which allows everything. It always answers the bystander at once.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::app::BYSTANDER;

#[derive(Clone, Copy, Default)]
pub(super) enum Manner {
    #[default]
    Quick,
    /// 200 ms.
    Slow,
    /// 503.
    Away,
    Hanging,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) questions: usize,
    pub(super) most_at_once: usize,
}

#[derive(Default)]
struct State {
    manner: Manner,
    counts: Counts,
    open: usize,
}

pub(super) struct Hook {
    pub(super) url: String,
    state: Arc<Mutex<State>>,
}

impl Hook {
    pub(super) async fn start() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let (url, state) = (
            format!("http://{}/", listener.local_addr().unwrap()),
            Arc::<Mutex<State>>::default(),
        );
        let shared = state.clone();
        let answer = async move |Json(question): Json<Value>| {
            if question["principal"] != format!("user{BYSTANDER}") {
                let (_open, manner) = Open::new(shared);
                match manner {
                    Manner::Quick => {}
                    Manner::Slow => tokio::time::sleep(Duration::from_millis(200)).await,
                    Manner::Away => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
                    Manner::Hanging => std::future::pending().await,
                }
            }
            Json(json!({ "allow": true })).into_response()
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { url, state }
    }

    /// Returns the counts under the manner before.
    pub(super) fn turn(&self, manner: Manner) -> Counts {
        let mut state = self.state.lock();
        state.manner = manner;
        std::mem::take(&mut state.counts)
    }
}

/// Counts a question until it is answered, or until its connection closes.
struct Open(Arc<Mutex<State>>);

impl Open {
    fn new(shared: Arc<Mutex<State>>) -> (Self, Manner) {
        let mut state = shared.lock();
        state.open += 1;
        state.counts.questions += 1;
        state.counts.most_at_once = state.counts.most_at_once.max(state.open);
        (Self(shared.clone()), state.manner)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock().open -= 1;
    }
}
