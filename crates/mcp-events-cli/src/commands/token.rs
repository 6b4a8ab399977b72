//! `mcp-events token`

use std::collections::BTreeSet;

use mcp_events_server::config::{self, Admin, Outline};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{plain, say};

use super::listing::who;
use crate::config_path::ConfigPath;

/// Print a token or a secret from the config
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events token\n  mcp-events token --principal ada\n  mcp-events token --source github"
)]
pub(crate) struct Token {
    /// Whose token to print, if the config has several callers
    #[arg(long, allow_hyphen_values = true)]
    principal: Option<String>,
    /// That caller's tenant, if several have the principal
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// Print the admin's token
    #[arg(long, conflicts_with_all = ["principal", "tenant", "source"])]
    admin: bool,
    /// Print the secret of this source
    #[arg(long, value_name = "NAME", conflicts_with_all = ["principal", "tenant"])]
    source: Option<String>,
    #[command(flatten)]
    config: ConfigPath,
}

impl Token {
    pub(super) fn run(self) -> Result {
        let path = &self.config.path;
        say(match &self.source {
            Some(name) => config::source_secret(path, name)?,
            None if self.admin => Admin::token_in(path)?,
            None => self.of_caller()?,
        });
        Ok(())
    }

    fn of_caller(&self) -> Result<String> {
        let tokens = Outline::with_tokens(&self.config.path)?.tokens;
        let is_meant = |it: &&config::Token| {
            self.principal
                .as_ref()
                .is_none_or(|name| name == it.caller.principal())
                && (self.tenant.is_none() || self.tenant.as_deref() == it.caller.tenant())
        };
        let owner = |it: &config::Token| who(it.caller.principal(), it.caller.tenant());
        let meant = Vec::from_iter(tokens.iter().filter(is_meant));
        let problem = match BTreeSet::from_iter(meant.iter().copied().map(owner)).len() {
            // Of one caller's tokens, the one that a person pastes is the most likely to be wanted.
            1 => {
                let first =
                    |is_wanted: fn(&config::Token) -> bool| meant.iter().find(|it| is_wanted(it));
                let chosen = first(|it| it.sign_in).or(first(|it| it.link));
                return Ok(chosen.unwrap_or(&meant[0]).token.clone());
            }
            0 if tokens.is_empty() => {
                return Err(Failure::usage("the config has no [[auth.tokens]]"));
            }
            0 => "the config has no token of that caller",
            _ if self.principal.is_some() => "say which with --tenant",
            _ => "say whose with --principal",
        };
        let owners = Vec::from_iter(BTreeSet::from_iter(tokens.iter().map(owner))).join(", ");
        Err(Failure::usage(format!(
            "{problem}; there are tokens of {}",
            plain(&owners)
        )))
    }
}
