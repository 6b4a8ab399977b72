//! `mcp-events publish`

use mcp_events::webhook::MAX_BODY;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{plain, say};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::objects::{self, Object};
use crate::admin_client::{AdminClient, AdminFlags};

/// The most events in one request. Even events of the largest size fit at this number.
const BATCH: usize = 100;

/// Publish an event, or many from stdin
///
/// Each JSON object on stdin is the data of one event. The objects may be one a line, indented, or in an array.
/// An event that is refused is reported, and the others are still published. Each gets a fresh id, so publishing a
/// file twice delivers it twice.
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  mcp-events publish comment.created '{"document_id":"d1","comment_id":"c2","text":"Hello"}'
  mcp-events publish comment.created < comments.jsonl
  jq '.comments' export.json | mcp-events publish comment.created"#)]
pub(crate) struct Publish {
    /// The event type
    name: String,
    /// The event's data, as a JSON object
    data: Option<String>,
    /// Your own id for the event, so that publishing it again is harmless
    #[arg(long, requires = "data", allow_hyphen_values = true)]
    id: Option<String>,
    /// A principal who may see the event; repeat it for more
    #[arg(long, value_name = "PRINCIPAL", allow_hyphen_values = true)]
    audience: Vec<String>,
    /// Print each answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminFlags,
}

impl Publish {
    pub(super) async fn run(self) -> Result {
        let event = self
            .data
            .as_deref()
            .map(|data| self.event(data))
            .transpose();
        let event = event.map_err(|problem| Failure::usage(format!("DATA {problem}")))?;
        let client = self.server.client()?;
        match event {
            Some(event) => {
                self.print(&client.post(&["events"], event).await?);
                Ok(())
            }
            None => self.publish_stdin(&client).await,
        }
    }

    async fn publish_stdin(&self, client: &AdminClient) -> Result {
        let (sender, mut receiver) = mpsc::channel(BATCH);
        std::thread::spawn(move || {
            objects::read_stdin(MAX_BODY, |it| sender.blocking_send(it).ok())
        });
        let (mut objects, mut read, mut refused) = (Vec::new(), 0, 0);
        let mut refuse = |number: usize, problem: &str| {
            eprintln!("line {number}: {}", plain(problem));
            refused += 1;
        };
        while receiver.recv_many(&mut objects, BATCH).await > 0 {
            read += objects.len();
            let mut batch = Vec::new();
            for Object { line, text } in objects.drain(..) {
                match text.and_then(|text| self.event(&text)) {
                    Ok(event) => batch.push((line, event)),
                    Err(problem) => refuse(line, &format!("it {problem}")),
                }
            }
            while let Some(&(first, _)) = batch.first() {
                let stopped =
                    |failure| Failure::failed(format!("stopped at line {first}: {failure}"));
                let events: Vec<&str> = batch.iter().map(|(_, event)| event.as_str()).collect();
                let sent = client
                    .try_post(&["events"], format!("[{}]", events.join(",")))
                    .await;
                let (status, answer) = sent.map_err(stopped)?;
                match answer["index"]
                    .as_u64()
                    .map(|index| index as usize)
                    .filter(|&index| index < batch.len())
                {
                    Some(index) => refuse(
                        batch.remove(index).0,
                        answer["detail"].as_str().unwrap_or_default(),
                    ),
                    None if status.is_success() => {
                        answer
                            .as_array()
                            .into_iter()
                            .flatten()
                            .for_each(|published| self.print(published));
                        break;
                    }
                    None => return Err(stopped(AdminClient::refusal(status, &answer))),
                }
            }
        }
        if read == 0 {
            eprintln!("nothing was published: stdin had no JSON object");
        }
        if refused == 0 {
            Ok(())
        } else {
            Err(Failure::failed(format!(
                "{refused} of {read} were not published; each must be a JSON object with one event's data"
            )))
        }
    }

    /// Builds the JSON that publishes one event. The data is copied exactly as it was written.
    fn event(&self, data: &str) -> std::result::Result<String, String> {
        let data: &RawValue =
            serde_json::from_str(data).map_err(|error| format!("is not JSON: {error}"))?;
        let audience = Some(&self.audience).filter(|audience| !audience.is_empty());
        Ok(format!(
            r#"{{"name":{},"eventId":{},"audience":{},"data":{data}}}"#,
            json!(self.name),
            json!(self.id),
            json!(audience)
        ))
    }

    fn print(&self, published: &Value) {
        let id = plain(published["eventId"].as_str().unwrap_or_default());
        match (self.json, published["duplicate"] == true) {
            (true, _) => say(published),
            (false, true) => say(format_args!("{id} (a duplicate, so not delivered again)")),
            (false, false) => say(id),
        };
    }
}
