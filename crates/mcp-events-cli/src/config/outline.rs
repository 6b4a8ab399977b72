//! The part of a config that subscriptions rest on, for commands that run where the server's secrets are not.

use std::path::Path;

use mcp_events::Catalog;

use super::document::Document;
use super::file::File;
use super::{OAuth, Token};
use crate::exit::Result;

pub(crate) struct Outline {
    pub(crate) catalog: Catalog,
    pub(crate) tokens: Vec<Token>,
    pub(crate) oauth: Option<OAuth>,
}

impl Outline {
    /// A variable or a file that is not there is known only by its name.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::needing(path, |_| false)
    }

    /// The tokens and the issuer must be there, so that live subscriptions can be held to them.
    pub(crate) fn with_credentials(path: &Path) -> Result<Self> {
        Self::needing(path, |key| {
            key.starts_with("auth.tokens.") || key == "auth.oauth.issuer"
        })
    }

    fn needing(path: &Path, is_needed: fn(&str) -> bool) -> Result<Self> {
        let mut document = Document::read(path)?;
        document.is_needed = is_needed;
        let File {
            auth,
            events,
            sources,
            ..
        } = document.parse()?;
        Ok(Self {
            catalog: document.catalog(events, sources, auth.hook.is_some())?.0,
            tokens: document.tokens(&auth.tokens)?,
            oauth: auth.oauth.map(|oauth| document.oauth(oauth)).transpose()?,
        })
    }
}
