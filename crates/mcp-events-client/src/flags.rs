//! The flags that `watch` and `check server` share: which server to call, and where to receive its webhooks.

use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::mask::Mask;
use mcp_events_util::net::Listener;
use url::Url;

use super::DEFAULT_LISTEN;

#[derive(Debug, clap::Args)]
pub struct ServerFlags {
    /// The server's MCP endpoint
    #[arg(env = "MCP_URL", hide_env_values = true)]
    url: String,
    /// A bearer token that the server accepts
    #[arg(
        long,
        env = "MCP_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    token: Option<String>,
}

impl ServerFlags {
    pub fn new(url: String, token: Option<String>) -> Self {
        Self { url, token }
    }

    pub fn url(&self) -> Result<Url> {
        http_url(&self.url, "the server's URL")
    }

    /// Returns the trimmed token. An empty token counts as none, since CI systems pass an unset secret as an empty
    /// variable.
    pub fn token(&self) -> Option<String> {
        self.token
            .as_deref()
            .map(str::trim)
            .filter(|token| !token.is_empty())
            .map(str::to_owned)
    }

    pub fn mask(&self, callback: &CallbackFlags) -> Mask {
        let urls = [Some(&self.url), callback.callback_url.as_ref()]
            .into_iter()
            .flatten();
        Mask::new(
            self.token().into_iter().chain(callback.secret.clone()),
            urls.filter_map(|url| url.parse().ok()),
        )
    }
}

#[derive(Debug, clap::Args)]
pub struct CallbackFlags {
    /// The address on which to receive webhooks
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// A tunnel that leads to --listen, for a server that will not dial loopback
    #[arg(long, value_name = "URL", env = "CALLBACK_URL", hide_env_values = true)]
    callback_url: Option<String>,
    /// The whsec_ secret to subscribe with [default: a fresh one]
    #[arg(long, env = "WEBHOOK_SECRET", hide_env_values = true)]
    secret: Option<String>,
}

impl CallbackFlags {
    pub fn secret(&self) -> Option<&str> {
        self.secret.as_deref().filter(|secret| !secret.is_empty())
    }

    /// Binds the listener, and returns it with the URL at which the server can reach it.
    pub async fn bind(&self) -> Result<(Listener, Url)> {
        let listener = Listener::bind(&self.listen, "--listen").await?;
        let tunnel = self.callback_url.clone().filter(|url| !url.is_empty());
        let url = http_url(&tunnel.unwrap_or_else(|| listener.url()), "--callback-url")?;
        Ok((listener, url))
    }
}

/// Parses an HTTP or HTTPS URL. This is not left to clap, whose error would print the URL, and its path can be a token.
pub fn http_url(text: &str, what: &str) -> Result<Url> {
    mcp_events_util::web_url(text).ok_or_else(|| {
        Failure::usage(format!(
            "{what} must be a URL that starts with http:// or https://"
        ))
    })
}
