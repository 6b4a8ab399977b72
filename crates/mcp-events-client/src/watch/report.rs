//! Tells the user now and then what a subscription has seen and matched, and when its source is failing. Otherwise a
//! typo in a filter and a broken source would both look like a quiet day.
//!
//! Only the server knows of events that did not match, so this asks its `my_subscriptions` tool.

use std::time::Duration;

use mcp_events_util::backoff::Backoff;
use mcp_events_util::mask::Mask;
use mcp_events_util::terminal::plain;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Client, Mode};

/// The pauses between reports grow, since a mistake is likeliest at the start and each report makes the server read its log.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(300);

pub(super) struct Reporter {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) arguments: Value,
    pub(super) mode: Mode,
    pub(super) mask: Mask,
}

/// The tool's account of one subscription.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    arguments: Value,
    mode: String,
    seen: Option<u64>,
    matched: Option<u64>,
    most_failed: Value,
    source_failing: bool,
    watches: Vec<Value>,
}

/// The server has no such tool.
struct Unsupported;

impl Reporter {
    /// Reports each change. It never finishes, even if the server turns out to have nothing to report.
    pub(super) async fn run<Never>(&self) -> Never {
        let (mut pauses, mut told) = (Backoff::new(FIRST_PAUSE, MAX_PAUSE), Status::default());
        loop {
            sleep(pauses.next_pause()).await;
            match self.ask().await {
                Ok(Some(status)) => {
                    self.tell(&told, &status);
                    told = status;
                }
                Ok(None) => {}
                Err(Unsupported) => return std::future::pending().await,
            }
        }
    }

    pub(super) async fn report_once(&self) {
        if let Ok(Some(status)) = self.ask().await {
            self.tell(&Status::default(), &status);
        }
    }

    /// Returns `None` if the server cannot say just now.
    async fn ask(&self) -> Result<Option<Status>, Unsupported> {
        let params = json!({ "name": "my_subscriptions", "arguments": { "name": self.name } });
        let exchange = match self.client.call("tools/call", params).await {
            Ok(exchange) if !exchange.status.is_server_error() => exchange,
            _ => return Ok(None),
        };
        let result = &exchange.answer["result"];
        match Vec::<Status>::deserialize(&result["structuredContent"]["subscriptions"]) {
            Ok(all) => Ok(all
                .into_iter()
                .find(|it| it.mode == self.mode.name() && it.arguments == self.arguments)),
            // A tool that exists says so when it fails, as it does while the store is away.
            Err(_) if result["isError"] == true => Ok(None),
            Err(_) => Err(Unsupported),
        }
    }

    fn tell(&self, told: &Status, status: &Status) {
        let clean = |text: &str| plain(&self.mask.clean(text));
        let name = clean(&self.name);
        if let Some((seen, matched)) = status.seen.zip(status.matched)
            && (status.seen, status.matched) != (told.seen, told.matched)
        {
            let example = status.most_failed["example"]
                .as_str()
                .filter(|_| matched == 0);
            let hint = example.map_or_else(String::new, |it| {
                format!("; check for a typo: the argument {}", clean(it))
            });
            tracing::info!("{name}: seen {seen}, matched {matched}{hint}");
        }
        match (told.source_failing, status.source_failing) {
            (false, true) => {
                let error = status.watches.iter().find_map(|it| it["error"].as_str());
                let cause = error.map_or_else(
                    || "`mcp-events refusals` on the server says why".into(),
                    clean,
                );
                tracing::warn!("{name}: its source is failing, so events may be missed; {cause}");
            }
            (true, false) => tracing::info!("{name}: its source works again"),
            _ => {}
        }
    }
}
