//! Parts of a config, for commands that run where the server's secrets are not.

use std::path::Path;

use mcp_events::Catalog;
use url::Url;

use super::document::Document;
use super::file::File;
use super::{OAuth, Token, Upstream};
use crate::exit::Result;
use crate::net;
use crate::source::Source;

/// A variable or a file that is not there is known only by its name, unless it is said to be needed.
pub(crate) struct Outline {
    pub(crate) catalog: Catalog,
    pub(crate) tokens: Vec<Token>,
    pub(crate) oauth: Option<OAuth>,
    pub(crate) sources: Vec<Source>,
    pub(crate) upstream: Option<Upstream>,
}

impl Outline {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |_| false)
    }

    /// Of a text that is about to be written there.
    pub(crate) fn of_text(path: &Path, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        Self::needing(Document::new(path, text.into()), |_| false)
    }

    /// The tokens and the issuer must be there, so that live subscriptions can be held to them.
    pub(crate) fn with_credentials(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |key| {
            key.starts_with("auth.tokens.") || key == "auth.oauth.issuer"
        })
    }

    /// The tokens must be there.
    pub(crate) fn with_tokens(path: &Path) -> Result<Self> {
        Self::needing(Document::read(path)?, |key| key.starts_with("auth.tokens."))
    }

    /// What a poll asks must be there.
    pub(crate) fn with_polls(path: &Path) -> Result<Self> {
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
        let (catalog, sources) =
            document.catalog(events, sources, auth.hook.is_some(), upstream.as_ref())?;
        Ok(Self {
            catalog,
            tokens: document.tokens(&auth.tokens)?,
            oauth: auth.oauth.map(|oauth| document.oauth(oauth)).transpose()?,
            sources,
            upstream,
        })
    }
}

/// Where the public listener is reached.
pub(crate) struct Addresses {
    /// From this machine.
    pub(crate) local: String,
    /// `None` also if its variable is not set here.
    pub(crate) public: Option<Url>,
}

impl Addresses {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let file: File = document.parse()?;
        let listen = document.address("listen", &file.listen, super::LISTEN)?;
        Ok(Self {
            local: listen
                .parse()
                .map_or_else(|_| format!("http://{listen}"), net::local_url),
            public: document.public_url(&file.public_url).unwrap_or_default(),
        })
    }
}
