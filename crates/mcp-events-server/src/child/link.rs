//! JSON-RPC with one run of the child process. Every request gets a new id, so the ids of different
//! callers cannot collide.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mcp_events_client::{HANDSHAKE_VERSION, VERSION};
use mcp_events_util::json::{self, Members};
use mcp_events_util::mask::Mask;
use mcp_events_util::program;
use mcp_events_util::rpc;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Outcome;

/// The most bytes in one message from the child.
const MAX_LINE: usize = 32 << 20;
/// How many lines may be queued for the child to read. Further requests wait in their own tasks.
const OUTGOING: usize = 8;
/// How many answers and cancellations may wait for room in that queue. A child that lets more pile up is not reading.
const BACKLOG: usize = 1024;
/// The most bytes in a request or a notification from the child. A larger one is refused or dropped.
const MAX_NOTIFICATION: usize = 16 << 10;
/// How many progress notifications are queued for one call. A caller that reads slowly misses the rest, and so
/// holds up nobody.
const PROGRESS: usize = 256;
/// The prefix of the `_meta` keys in which a stateless request describes its client. These keys are removed, because
/// the child's client is this process.
const RESERVED: &str = "io.modelcontextprotocol/";

pub struct Link {
    outgoing: mpsc::Sender<String>,
    /// The calls that await an answer, by the id that we gave them. `None` once the child has gone.
    waiting: Mutex<Option<HashMap<u64, Waiter>>>,
    last_id: AtomicU64,
    greeting: OnceLock<Greeting>,
    /// How long a call may go with neither an answer nor progress.
    patience: Duration,
    backlog: Arc<Semaphore>,
    is_clogged: CancellationToken,
    /// Notified when a call begins.
    called: Notify,
    /// Counts the answers and the progress that calls have had.
    heard: AtomicU64,
    /// The value of `heard` when the latest call began.
    heard_at_call: AtomicU64,
}

struct Greeting {
    /// The result of `initialize`, or of `server/discover`.
    result: Value,
    is_stateless: bool,
}

struct Waiter {
    progress: mpsc::Sender<Members>,
    answer: oneshot::Sender<Members>,
}

/// A request in progress. Dropping it before the answer comes cancels the request.
pub struct Call {
    link: Arc<Link>,
    id: u64,
    is_sent: bool,
    /// The caller's own progress token, which is put back in each progress notification.
    progress_token: Option<Box<RawValue>>,
    progress: mpsc::Receiver<Members>,
    answer: oneshot::Receiver<Members>,
}

/// A whole JSON-RPC message from the child. An answer still has the id that we gave the request, not the caller's.
pub enum Reply {
    Progress(Members),
    Answer(Members),
}

impl Link {
    /// Makes a link over the child's pipes. The returned future carries the messages, and ends when the child
    /// closes its stdout or stops working.
    pub(super) fn over(
        mut stdin: ChildStdin,
        stdout: ChildStdout,
        mask: Mask,
        patience: Duration,
    ) -> (Arc<Self>, impl Future<Output = Outcome>) {
        let (outgoing, mut lines) = mpsc::channel::<String>(OUTGOING);
        let link = Arc::new(Self {
            outgoing,
            waiting: Mutex::new(Some(HashMap::new())),
            last_id: AtomicU64::new(0),
            greeting: OnceLock::new(),
            patience,
            backlog: Arc::new(Semaphore::new(BACKLOG)),
            is_clogged: CancellationToken::new(),
            called: Notify::new(),
            heard: AtomicU64::new(0),
            heard_at_call: AtomicU64::new(0),
        });
        let write = async move {
            while let Some(line) = lines.recv().await {
                // A write fails only if the child is exiting, which the reader will notice.
                stdin
                    .write_all((line + "\n").as_bytes())
                    .await
                    .unwrap_or_default();
            }
        };
        let read = link.clone().read(stdout, mask);
        let watched = link.clone();
        let exchange = async move {
            tokio::select! {
                () = write => Outcome::ClosedStdout,
                outcome = read => outcome,
                () = watched.is_clogged.cancelled() => Outcome::Broken("does not read its stdin"),
                () = watched.frozen() => Outcome::Broken("has stopped answering"),
            }
        };
        (link, exchange)
    }

    /// Sends `initialize`, or `server/discover` if the child refuses that. The error completes a sentence
    /// about the child.
    pub(super) async fn shake_hands(self: &Arc<Self>) -> Result<(), String> {
        let mut params = Members::default();
        params.set("protocolVersion", HANDSHAKE_VERSION);
        params.set("capabilities", &json!({}));
        params.set("clientInfo", &identity());
        let greeting = match self.ask("initialize", params).await {
            Ok(result) => {
                let ready = rpc::notification("notifications/initialized", None);
                self.send(ready.to_string());
                Greeting {
                    result,
                    is_stateless: false,
                }
            }
            Err(refusal) => {
                let mut params = Members::default();
                params.set("_meta", &stateless(Members::default()));
                let result = self.ask("server/discover", params).await;
                let result = result.map_err(|_| format!("refused initialize: it {refusal}"))?;
                Greeting {
                    result,
                    is_stateless: true,
                }
            }
        };
        self.greeting.get_or_init(|| greeting);
        Ok(())
    }

    /// Returns the child's result for `initialize` or `server/discover`.
    pub(crate) fn greeting(&self) -> &Value {
        self.greeting.get().map_or(&Value::Null, |it| &it.result)
    }

    /// Sends a request and returns its result. The error completes a sentence about the child. The future
    /// is safe to cancel.
    pub async fn ask(self: &Arc<Self>, method: &str, params: Members) -> Result<Value, String> {
        let Some(Reply::Answer(answer)) = self.call(method, params).await.next().await else {
            return Err("ended before it answered".into());
        };
        match answer.raw("result") {
            Some(result) => json::parse(result.get())
                .map_err(|error| format!("gave an answer that cannot be read: {error}")),
            None => Err(format!(
                "answered {}",
                answer.raw("error").unwrap_or(RawValue::NULL)
            )),
        }
    }

    /// Sends a request, and returns the call from which to read its progress and its answer. The future
    /// is safe to cancel.
    pub async fn call(self: &Arc<Self>, method: &str, mut params: Members) -> Call {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let mut progress_token = None;
        if let Some(greeting) = self.greeting.get() {
            let mut meta = params.object("_meta");
            meta.retain(|name| !name.starts_with(RESERVED));
            progress_token = meta.remove("progressToken").filter(|it| it.get() != "null");
            if progress_token.is_some() {
                meta.set("progressToken", &id);
            }
            if greeting.is_stateless {
                meta = stateless(meta);
            }
            params.remove("_meta");
            if !meta.is_empty() {
                params.set("_meta", &meta);
            }
        }
        let ((progress_sender, progress), (answer_sender, answer)) =
            (mpsc::channel(PROGRESS), oneshot::channel());
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.insert(
                id,
                Waiter {
                    progress: progress_sender,
                    answer: answer_sender,
                },
            );
        }
        let mut call = Call {
            link: self.clone(),
            id,
            is_sent: false,
            progress_token,
            progress,
            answer,
        };
        let mut request = Members::default();
        request.set("jsonrpc", "2.0");
        request.set("id", &id);
        request.set("method", method);
        request.set("params", &params);
        let line = request.line();
        drop((request, params));
        self.heard_at_call
            .store(self.heard.load(Ordering::Relaxed), Ordering::Relaxed);
        self.called.notify_one();
        match timeout(self.patience(), self.outgoing.send(line)).await {
            Ok(sent) => call.is_sent = sent.is_ok(),
            Err(_) => self.fail(id, &self.silence()),
        }
        call
    }

    /// Closes the link. Requests in progress, and any later requests, end with no answer.
    pub(super) fn close(&self) {
        *self.waiting.lock() = None;
    }

    /// Queues a line for the child, without waiting for room in the queue.
    fn send(&self, line: String) {
        let Err(TrySendError::Full(line)) = self.outgoing.try_send(line) else {
            return;
        };
        let Ok(place) = self.backlog.clone().try_acquire_owned() else {
            return self.is_clogged.cancel();
        };
        let outgoing = self.outgoing.clone();
        tokio::spawn(async move { drop((outgoing.send(line).await, place)) });
    }

    /// Resolves once the child has been called, and has then answered nothing for as long as a call may take, not even a
    /// ping. No less will do, because many servers answer nothing else while they run a tool.
    async fn frozen(self: &Arc<Self>) {
        loop {
            self.called.notified().await;
            let heard = self.heard_at_call.load(Ordering::Relaxed);
            let is_silent =
                || self.greeting.get().is_some() && self.heard.load(Ordering::Relaxed) == heard;
            sleep(self.patience / 8).await;
            if is_silent() {
                drop(self.ask("ping", Members::default()).await);
                if is_silent() {
                    return;
                }
            }
        }
    }

    /// The handshake has a limit of its own.
    fn patience(&self) -> Duration {
        self.greeting.get().map_or(Duration::MAX, |_| self.patience)
    }

    fn silence(&self) -> String {
        format!(
            "The upstream gave no answer and no progress for {:?}",
            self.patience
        )
    }

    /// Answers a call with an error of our own.
    fn fail(&self, id: u64, cause: &str) {
        if let Some(waiter) = self.waiting.lock().as_mut().and_then(|it| it.remove(&id)) {
            drop(
                waiter
                    .answer
                    .send(rpc::failure(&id, rpc::INTERNAL_ERROR, cause)),
            );
        }
    }

    async fn read(self: Arc<Self>, stdout: ChildStdout, mask: Mask) -> Outcome {
        let mut stdout = BufReader::with_capacity(64 << 10, stdout);
        while let Some(line) = program::read_line(&mut stdout, MAX_LINE).await {
            if line.is_endless {
                return Outcome::Broken("sent a line with no end");
            }
            if line.is_cut {
                self.refuse(&line.text, &format!("is over {} MiB", MAX_LINE >> 20));
                continue;
            }
            // A banner with no line break may come before a message, so also try the first few places where
            // an object starts.
            let starts = line.text.match_indices("{\"").map(|(at, _)| at).take(3);
            let mut messages = [0]
                .into_iter()
                .chain(starts)
                .filter_map(|at| Members::parse(&line.text[at..]));
            match messages.find(|message| message.has("jsonrpc")) {
                Some(message) if message.has("method") && line.text.len() > MAX_NOTIFICATION => {
                    self.refuse_request(&message)
                }
                Some(message) => self.receive(message),
                None if line.text.is_empty() => {}
                None if line.text.contains("\"jsonrpc\"") => self.refuse(&line.text, "is not JSON"),
                None => tracing::info!("upstream, on stdout: {}", mask.clean(&line.text)),
            }
        }
        Outcome::ClosedStdout
    }

    fn receive(&self, message: Members) {
        match (
            message.get::<String>("method").as_deref(),
            message.get::<Value>("id"),
        ) {
            (None, Some(id)) => {
                self.heard.fetch_add(1, Ordering::Relaxed);
                if let Some(waiter) = id
                    .as_u64()
                    .and_then(|id| self.waiting.lock().as_mut()?.remove(&id))
                {
                    waiter.answer.send(message).unwrap_or_default();
                }
            }
            (Some("ping"), Some(id)) => self.send(rpc::success(&id, &json!({})).line()),
            (Some(_), Some(_)) => self.refuse_request(&message),
            (Some("notifications/progress"), None) => {
                let id = message.object("params").get::<u64>("progressToken");
                let waiting = self.waiting.lock();
                if let Some(waiter) = id.and_then(|id| waiting.as_ref()?.get(&id)) {
                    self.heard.fetch_add(1, Ordering::Relaxed);
                    waiter.progress.try_send(message).unwrap_or_default();
                }
            }
            // Drop other notifications. They do not say which caller they are for, and could show one caller's
            // activity to another.
            _ => {}
        }
    }

    /// Refuses sampling, roots and elicitation, because the child's request does not say which caller it is for.
    fn refuse_request(&self, request: &Members) {
        if let Some(id) = request
            .raw("id")
            .filter(|id| id.get().len() <= MAX_NOTIFICATION)
        {
            self.send(rpc::method_not_found(id).line());
        }
    }

    /// Drops a line that cannot be read. If the line was the answer to a call, that call gets an error instead.
    fn refuse(&self, line: &str, problem: &str) {
        let cause = format!("The upstream sent a message that {problem}");
        tracing::warn!("{cause}, which was dropped");
        if let Some(id) = id_in(line) {
            self.fail(id, &cause);
        }
    }
}

/// Finds the id of an answer that cannot be parsed. The id comes before the result, or after it at the very end.
pub(crate) fn id_in(line: &str) -> Option<u64> {
    let (_, members) = line.split_once('{')?;
    // Only members outside every nested value belong to the message itself.
    let before = members.split(['{', '[']).next()?;
    if !before.contains("\"result\"") && !before.contains("\"error\"") {
        return None;
    }
    if let Some(id) = id_among(before) {
        return Some(id);
    }
    let (_, after) = members.strip_suffix('}')?.rsplit_once(['}', ']'])?;
    id_among(after)
}

fn id_among(members: &str) -> Option<u64> {
    let (_, rest) = members.split_once("\"id\"")?;
    rest.trim_start_matches([':', ' '])
        .split([',', '}', ' '])
        .next()?
        .parse()
        .ok()
}

impl Call {
    pub(crate) fn wants_progress(&self) -> bool {
        self.progress_token.is_some()
    }

    /// Returns the next progress notification or the answer, or `None` if the child has gone. If neither comes in time,
    /// the answer is an error. The future is safe to cancel. Do not call this again after the answer.
    pub async fn next(&mut self) -> Option<Reply> {
        // The progress channel closes when the answer comes, so all progress is read before the answer.
        loop {
            let Ok(progress) = timeout(self.link.patience(), self.progress.recv()).await else {
                return Some(Reply::Answer(rpc::failure(
                    &self.id,
                    rpc::INTERNAL_ERROR,
                    &self.link.silence(),
                )));
            };
            let Some(mut message) = progress else {
                return (&mut self.answer).await.ok().map(Reply::Answer);
            };
            if let Some(token) = &self.progress_token {
                let mut params = message.object("params");
                params.set("progressToken", token);
                message.set("params", &params);
                return Some(Reply::Progress(message));
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let waiter = self
            .link
            .waiting
            .lock()
            .as_mut()
            .and_then(|it| it.remove(&self.id));
        if waiter.is_some() && self.is_sent {
            let params = json!({ "requestId": self.id });
            let cancellation = rpc::notification("notifications/cancelled", Some(&params));
            self.link.send(cancellation.to_string());
        }
    }
}

fn identity() -> Value {
    json!({ "name": "mcp-events", "version": env!("CARGO_PKG_VERSION") })
}

fn stateless(mut meta: Members) -> Members {
    meta.set("io.modelcontextprotocol/protocolVersion", VERSION);
    meta.set("io.modelcontextprotocol/clientInfo", &identity());
    meta.set("io.modelcontextprotocol/clientCapabilities", &json!({}));
    meta
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answers_own_id_is_taken_from_a_line_that_is_not_json() {
        for (line, id) in [
            (
                r#"{"jsonrpc":"2.0","id":7,"result":{"id":1,"n":NaN}}"#,
                Some(7),
            ),
            (
                r#"{"error": {"id": 1, "n": NaN}, "id": 7, "jsonrpc": "2.0"}"#,
                Some(7),
            ),
            (r#"{"jsonrpc":"2.0","result":{"n":NaN,"id":1}}"#, None),
            (r#"{"method":"log","params":{"id":1,"error":NaN}}"#, None),
            (r#"{"params":{"result":NaN,"id":1},"method":"log"}"#, None),
            (r#"{"id":1,"method":"ask","params":{"result":NaN}}"#, None),
        ] {
            assert_eq!(id_in(line), id, "{line}");
        }
    }
}
