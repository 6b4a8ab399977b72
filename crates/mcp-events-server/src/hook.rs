//! The authorization hook: the library's questions, as signed POSTs to the app.

use async_trait::async_trait;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use mcp_events::{Authorizer, Caller, Outage};
use mcp_events_util::exit;
use mcp_events_util::ids::message_id;
use mcp_events_util::net;
use serde_json::{Value, json};

use crate::config;

const MAX_ANSWER: usize = 16 << 10;

pub(super) struct Hook {
    client: reqwest::Client,
    config: config::Hook,
}

impl Hook {
    pub(super) fn new(config: config::Hook) -> exit::Result<Self> {
        Ok(Self {
            client: net::client([&config.url])?,
            config,
        })
    }

    async fn ask(
        &self,
        caller: &Caller,
        name: &str,
        member: &str,
        about: &Value,
    ) -> Result<bool, Outage> {
        let mut body = json!({
            "principal": caller.principal(),
            "scopes": caller.scopes(),
            "name": name,
            member: about,
        });
        if let Some(tenant) = caller.tenant() {
            body["tenant"] = tenant.into();
        }
        let (id, timestamp, body) = (
            message_id(),
            jiff::Timestamp::now().as_second(),
            body.to_string(),
        );
        let request = self
            .client
            .post(self.config.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header(
                "webhook-signature",
                self.config.secret.sign(&id, timestamp, body.as_bytes()),
            )
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp);
        let reply = request
            .body(body)
            .send()
            .await
            .map_err(|error| Outage::new(net::cause(error)))?;
        if reply.status() != StatusCode::OK {
            return Err(Outage::new(format!("it answered {}", reply.status())));
        }
        let answer = net::read_reply(reply, MAX_ANSWER)
            .await
            .map_err(|error| Outage::new(error.to_string()))?;
        let allow = serde_json::from_slice::<Value>(&answer).unwrap_or_default()["allow"].as_bool();
        allow.ok_or_else(|| {
            Outage::new(r#"its answer is neither {"allow": true} nor {"allow": false}"#)
        })
    }
}

#[async_trait]
impl Authorizer for Hook {
    async fn may_subscribe(
        &self,
        caller: &Caller,
        name: &str,
        arguments: &Value,
    ) -> Result<bool, Outage> {
        self.ask(caller, name, "arguments", arguments).await
    }

    async fn may_see(&self, caller: &Caller, name: &str, resource: &Value) -> Result<bool, Outage> {
        self.ask(caller, name, "resource", resource).await
    }
}
