//! Parts of a config, for commands that run where the server's secrets are not.

use std::path::Path;

use mcp_events::Catalog;
use mcp_events_sources::Source;
use mcp_events_util::exit::Result;
use mcp_events_util::net;
use url::Url;

use super::document::Document;
use super::file::File;
use super::{OAuth, Token, UpstreamConfig};

/// The parts of a config that can be read without its secrets. A missing variable or file is replaced by a placeholder
/// made from its name, unless the constructor that was used requires it.
pub struct Outline {
    pub catalog: Catalog,
    pub tokens: Vec<Token>,
    pub oauth: Option<OAuth>,
    /// Whether any caller can have a tenant.
    pub has_tenants: bool,
    pub sources: Vec<Source>,
    pub upstream: Option<UpstreamConfig>,
}

impl Outline {
    pub fn load(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |_| false)
    }

    /// Reads an outline from a text that is about to be written to `path`.
    pub fn of_text(path: &Path, text: &str) -> Result<Self> {
        Self::needing(Document::new(path, text.into()), |_| false)
    }

    /// Loads an outline that has the real tokens and issuer, so that live subscriptions can be checked against them.
    pub fn with_credentials(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |key| {
            key.starts_with("auth.tokens.") || key == "auth.oauth.issuer"
        })
    }

    /// Loads an outline that has the real tokens.
    pub fn with_tokens(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |key| key.starts_with("auth.tokens."))
    }

    /// Loads an outline that has the real values of the upstream's keys and of each source's `poll` table.
    pub fn with_polls(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |key| {
            key.starts_with("upstream") || key.contains(".poll.")
        })
    }

    fn needing(mut document: Document, is_needed: fn(&str) -> bool) -> Result<Self> {
        document.is_needed = is_needed;
        let file: File = document.parse()?;
        let upstream = document.upstream(&file)?;
        let File {
            auth,
            events,
            sources,
            ..
        } = file;
        let (catalog, sources) = document.catalog(events, sources, &auth, upstream.as_ref())?;
        Ok(Self {
            catalog,
            has_tenants: auth.has_tenants(),
            tokens: document.tokens(&auth)?,
            oauth: auth.oauth.map(|oauth| document.oauth(oauth)).transpose()?,
            sources,
            upstream,
        })
    }
}

/// Where the public listener is reached.
pub struct Addresses {
    /// The URL at which this machine reaches the listener.
    pub local: String,
    /// The config's `public_url`. `None` if it has none, or if its variable is not set here.
    pub public: Option<Url>,
}

impl Addresses {
    pub fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let file: File = document.parse()?;
        let listen = document.address("listen", &file.listen, super::LISTEN)?;
        let public = document.public_url(&file.public_url).unwrap_or_default();
        let local = match &public {
            _ if !file.tls.is_on() => net::listen_url("http", &listen),
            // The certificate is for the public name.
            Some(public) => public.as_str().trim_end_matches('/').into(),
            None => net::listen_url("https", &listen),
        };
        Ok(Self { local, public })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_concealed_key_may_name_a_variable_that_is_not_set() {
        let common = "
            listen = UNSET
            public_url = UNSET
            store = UNSET
            secret_key = UNSET
            previous_secret_key = UNSET
            delivery.proxy = UNSET
            admin = { listen = UNSET, token = UNSET, publish_token = UNSET, read_token = UNSET }
            auth.tokens = [{ token = UNSET, principal = 'me', link = true }]
            auth.hook = { url = UNSET, secret = UNSET }
            sources = [
                { name = 'a', provider = 'standard-webhooks', access = 'authenticated', secret = [UNSET, UNSET] },
                { name = 'b', provider = 'hmac', access = 'authenticated', secret = UNSET, signature = { header = 'X', key = 'base64' } },
                { name = 'c', provider = 'poll', access = 'authenticated', poll = { url = UNSET, headers.X = UNSET } },
                { name = 'd', provider = 'poll', access = 'authenticated', poll = { command = ['ls'], env.X = UNSET } },
            ]
        ";
        for rest in [
            "upstream = UNSET",
            "upstream_command = ['cat']\nupstream_tools = []\nupstream_env.X = UNSET",
            "auth.oauth = { allow = 'everyone', issuer = UNSET, audience = UNSET, jwks_url = UNSET }",
            "auth.oauth = { allow = 'everyone', issuer = UNSET, introspection_url = UNSET, client_id = UNSET, client_secret = UNSET }",
        ] {
            let mut text = format!("{common}{rest}");
            for index in 0..text.matches("UNSET").count() {
                let variable = format!("{{ env = 'MCP_EVENTS_NEVER_SET_{index}' }}");
                text = text.replacen("UNSET", &variable, 1);
            }
            let path = Path::new("config.toml");
            if let Err(failure) = Outline::of_text(path, &text) {
                panic!("{rest}: {failure}");
            }

            // An outline does not read the admin's keys.
            let mut document = Document::new(path, text);
            document.is_needed = |_| false;
            let file: File = document.parse().unwrap();
            assert!(document.admin(&file.admin).is_ok());
        }
    }
}
