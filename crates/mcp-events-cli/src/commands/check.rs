//! `mcp-events check`

use std::time::Duration;

use mcp_events::Dialect;
use mcp_events::webhook::Secret;
use mcp_events_client::check::{Report, ReportFlags, TriggerFlags, receiver, server};
use mcp_events_client::{
    CallbackFlags, Client, ServerFlags, http_url, parse_dialect, parse_object,
};
use mcp_events_util::exit::Result;
use mcp_events_util::mask::Mask;
use mcp_events_util::net;
use mcp_events_util::span::Span;
use serde_json::Value;

use super::check_events::CheckEvents;
use super::signals::stop_on_signal;

/// Grade any MCP Events server or receiver, or check your app's events
#[derive(Debug, clap::Subcommand)]
#[command(after_help = r#"Examples:
  mcp-events check server http://127.0.0.1:8080/mcp --token "$TOKEN"
  mcp-events check receiver http://127.0.0.1:8787 --secret "$WEBHOOK_SECRET""#)]
pub(crate) enum Check {
    Server(Box<Server>),
    Receiver(Box<Receiver>),
    Events(CheckEvents),
}

/// Grade a server, by acting as ChatGPT or a SEP-3415 client
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  mcp-events check server http://127.0.0.1:8080/mcp --token "$TOKEN" \
    --event comment.created --arguments '{"document_id":"d1"}' --trigger './add-comment d1'"#)]
pub(crate) struct Server {
    #[command(flatten)]
    server: ServerFlags,
    /// Which client to act as: chatgpt or sep-3415
    #[arg(long, default_value = "chatgpt", value_parser = parse_dialect)]
    dialect: Dialect,
    /// The event type to try [default: the first that offers webhooks]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// The subscription's arguments [default: made from the input schema]
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    arguments: Option<Value>,
    /// How long an event or a retry may take [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_wait)]
    wait: Option<Duration>,
    /// Also run the checks that wait up to five minutes each, such as expiry
    #[arg(long)]
    slow: bool,
    #[command(flatten, next_help_heading = "Triggers")]
    triggers: TriggerFlags,
    #[command(flatten, next_help_heading = "Callback")]
    callback: CallbackFlags,
    #[command(flatten, next_help_heading = "Report")]
    report: ReportFlags,
}

/// Grade a webhook receiver, by sending it valid and forged deliveries
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  mcp-events check receiver http://127.0.0.1:8787 --secret \"$WEBHOOK_SECRET\""
)]
pub(crate) struct Receiver {
    /// The receiver's URL
    #[arg(env = "CALLBACK_URL", hide_env_values = true)]
    url: String,
    /// The whsec_ secret that the receiver expects
    #[arg(long, env = "WEBHOOK_SECRET", hide_env_values = true)]
    secret: String,
    /// The subscription id to send, for a receiver that picks its secret by it
    #[arg(long, value_name = "ID", default_value = "sub_check")]
    subscription: http::HeaderValue,
    /// The event type to send
    #[arg(long, value_name = "NAME", default_value = "check.sent")]
    event: String,
    /// The data to send
    #[arg(long, value_name = "JSON", default_value = r#"{"text":"Café 🚴"}"#, value_parser = parse_object)]
    data: Value,
    #[command(flatten, next_help_heading = "Report")]
    report: ReportFlags,
}

impl Check {
    pub(super) async fn run(self) -> Result {
        match self {
            Self::Server(command) => command.run().await,
            Self::Receiver(command) => command.run().await,
            Self::Events(command) => command.run(),
        }
    }
}

impl Server {
    async fn run(self) -> Result {
        let stop = stop_on_signal()?;
        let url = self.server.url()?;
        let plan = server::Plan {
            event: self.event,
            arguments: self.arguments,
            secret: self
                .callback
                .secret()
                .map_or_else(|| Ok(Secret::generate()), super::secret)?,
            wait: self.wait,
            slow: self.slow,
            has_token: self.server.token().is_some(),
            is_local: mcp_events::webhook::is_loopback(&url),
            triggers: self.triggers,
        };
        let client = Client::new(url, self.server.token(), self.dialect)?;
        let report = Report::new("server", self.report, self.server.mask(&self.callback))?;
        server::grade(client, plan, self.callback.bind().await?, report, stop).await
    }
}

impl Receiver {
    async fn run(self) -> Result {
        let (url, secret) = (
            http_url(&self.url, "the receiver's URL")?,
            super::secret(&self.secret)?,
        );
        let report = Report::new(
            "receiver",
            self.report,
            Mask::new([self.secret], [url.clone()]),
        )?;
        let http = net::client([&url])?;
        let sender = receiver::Sender {
            http,
            url,
            secret,
            subscription: self.subscription,
            event: self.event,
            data: self.data,
        };
        receiver::grade(sender, report).await
    }
}

fn parse_wait(text: &str) -> std::result::Result<Duration, String> {
    let Span(wait) = text.parse()?;
    let is_sensible = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&wait);
    is_sensible
        .then_some(wait)
        .ok_or_else(|| "write a duration between 1s and 1h".into())
}
