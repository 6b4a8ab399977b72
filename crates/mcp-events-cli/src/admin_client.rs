//! Calling a running server's admin API.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use mcp_events_server::config::Admin;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::net;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::config_path::ConfigPath;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY: usize = 256 << 20;

/// Where the server is. What is not given is read from the config file.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct AdminFlags {
    #[command(flatten)]
    pub(crate) config: ConfigPath,
    /// The admin listener's URL, in place of the config's
    #[arg(long, env = "MCP_EVENTS_ADMIN_URL")]
    url: Option<Url>,
    /// The admin token, in place of the config's
    #[arg(
        long,
        env = "MCP_EVENTS_ADMIN_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    token: Option<String>,
}

pub(crate) struct AdminClient {
    http: reqwest::Client,
    url: Url,
    token: String,
    /// How long to wait for each answer.
    pub(crate) timeout: Duration,
}

impl AdminFlags {
    pub(crate) fn client(&self) -> Result<AdminClient> {
        let url = match &self.url {
            Some(url) => url.to_string(),
            None => {
                let listen = Admin::listen_in(&self.config.path)?;
                net::listen_url("http", &listen)
            }
        };
        AdminClient::new(
            &url,
            self.token
                .clone()
                .map_or_else(|| Admin::token_in(&self.config.path), Ok)?,
        )
    }
}

impl AdminClient {
    pub(crate) fn new(url: &str, token: String) -> Result<Self> {
        let url = Url::parse(url).map_err(Failure::usage)?;
        Ok(Self {
            http: net::client([&url])?,
            url,
            token,
            timeout: TIMEOUT,
        })
    }

    /// Sends a GET to a path under `/v1`, and parses the answer. Parameters that are `None` are left out.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        parameters: &[(&str, Option<String>)],
    ) -> Result<T> {
        self.get_unless_away(path, parameters).await?
    }

    /// Like [`get`](Self::get), but separates the failures that are worth retrying. The inner error means that the
    /// server is unreachable or answered 5xx. The outer error is any other failure.
    pub(crate) async fn get_unless_away<T: DeserializeOwned>(
        &self,
        path: &[&str],
        parameters: &[(&str, Option<String>)],
    ) -> Result<Result<T>> {
        let mut url = self.url(path);
        url.query_pairs_mut().extend_pairs(
            parameters
                .iter()
                .filter_map(|(name, value)| Some((name, value.as_ref()?))),
        );
        match self.exchange(self.http.get(url)).await {
            Ok((status, body)) if status.is_server_error() => Ok(self.answer((status, body))),
            Ok(reply) => self.answer(reply).map(Ok),
            Err(away) => Ok(Err(away)),
        }
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: String) -> Result<T> {
        self.answer(self.exchange(self.posting(path, body)).await?)
    }

    /// Like [`post`](Self::post), but returns the status and the body even for a refusal, for the caller to interpret.
    pub(crate) async fn try_post(
        &self,
        path: &[&str],
        body: String,
    ) -> Result<(StatusCode, Value)> {
        let (status, answer) = self.exchange(self.posting(path, body)).await?;
        Ok((status, self.parse(status, &answer)?))
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }

    fn posting(&self, path: &[&str], body: String) -> reqwest::RequestBuilder {
        self.http
            .post(self.url(path))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(body)
    }

    async fn exchange(&self, request: reqwest::RequestBuilder) -> Result<(StatusCode, Bytes)> {
        let origin = self.url.origin().ascii_serialization();
        let unreachable = |cause| {
            Failure::failed(format!(
                "cannot reach the admin API at {origin}: {cause}; is the server running?"
            ))
        };
        let reply = request
            .bearer_auth(&self.token)
            .timeout(self.timeout)
            .send()
            .await;
        let reply = reply.map_err(|error| unreachable(net::cause(error)))?;
        Ok((
            reply.status(),
            net::read_reply(reply, MAX_REPLY)
                .await
                .map_err(|error| unreachable(error.to_string()))?,
        ))
    }

    fn answer<T: DeserializeOwned>(&self, (status, body): (StatusCode, Bytes)) -> Result<T> {
        if status.is_success() {
            self.parse(status, &body)
        } else {
            Err(Self::refusal(status, &self.parse(status, &body)?))
        }
    }

    fn parse<T: DeserializeOwned>(&self, status: StatusCode, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|error| {
            let origin = self.url.origin().ascii_serialization();
            Failure::failed(format!(
                "{origin} answered {status} with no JSON of ours ({error}); is it the admin listener?"
            ))
        })
    }

    pub(crate) fn refusal(status: StatusCode, problem: &Value) -> Failure {
        let detail = problem["detail"].as_str().unwrap_or("the server refused");
        let hint = match status {
            StatusCode::UNAUTHORIZED => {
                "; if the token is from the config, check that the server runs with the same config"
            }
            _ => "",
        };
        Failure::failed(format!("{detail} ({status}){hint}"))
    }
}
