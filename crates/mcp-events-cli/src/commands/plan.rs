//! `mcp-events plan`

use std::path::PathBuf;

use mcp_events::host::loss_of_credentials;
use mcp_events::oauth::Settings;
use mcp_events::report::{EventType, Loss, Page, Subscription};
use serde_json::json;

use super::listing::who;
use crate::client::AdminFlags;
use crate::config::{Outline, Token};
use crate::exit::{Failure, Result};
use crate::server::Auth;
use crate::terminal::{say, table};

/// Say which subscriptions a config would end, and exit 1 if any
///
/// ChatGPT is not told when a subscription ends, so run this before a deploy. It changes nothing, and the read
/// token is enough.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events plan --config new.toml\n  mcp-events plan --config new.toml --against deployed.toml"
)]
pub(crate) struct Plan {
    /// Ask no server: say what could end if the config took the place of this one
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminFlags,
}

impl Plan {
    pub(super) async fn run(self) -> Result {
        let losses = match &self.against {
            Some(old) => between(
                &Outline::load(old)?,
                &Outline::load(&self.server.config.path)?,
            ),
            None => self.ask_server().await?,
        };
        if self.json {
            say(json!({ "items": losses, "next": null }));
        } else if losses.is_empty() {
            say("No subscription would end.");
        } else {
            let row = |loss: &Loss| {
                let count = loss
                    .subscriptions
                    .map_or("any".into(), |count| count.to_string());
                [
                    loss.name.clone(),
                    loss.cause.clone(),
                    count,
                    loss.detail.clone(),
                ]
            };
            table(
                ["EVENT TYPE", "CAUSE", "SUBSCRIPTIONS", "WHY"],
                losses.iter().map(row),
            );
        }
        match (losses.is_empty(), &self.against) {
            (true, _) => Ok(()),
            (false, Some(_)) => Err(Failure::failed("this config could end subscriptions")),
            (false, None) => Err(Failure::failed("this config would end subscriptions")),
        }
    }

    async fn ask_server(&self) -> Result<Vec<Loss>> {
        let new = Outline::with_credentials(&self.server.config.path)?;
        let auth = Auth::of_subscribers(&new.tokens, new.oauth.as_ref(), "")?;
        let client = self.server.client()?;
        let in_force: Page<EventType> = client.get(&["event-types"], &[]).await?;
        let (mut subscriptions, mut after) = (Vec::new(), None);
        loop {
            let paging = [("limit", Some("1000".into())), ("after", after)];
            let page: Page<Subscription> = client.get(&["subscriptions"], &paging).await?;
            subscriptions.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(new.catalog.plan(&auth, &in_force.items, &subscriptions));
            }
        }
    }
}

fn between(old: &Outline, new: &Outline) -> Vec<Loss> {
    let of_tokens = old
        .tokens
        .iter()
        .filter_map(|token| token_change(token, new));
    let new_issuer = new.oauth.as_ref().map(|it| &it.settings);
    let of_issuer = old
        .oauth
        .as_ref()
        .and_then(|old| issuer_change(&old.settings, new_issuer));
    let mut losses = new.catalog.plan_against(&old.catalog);
    losses.extend(of_tokens.chain(of_issuer).map(loss_of_credentials));
    losses
}

fn token_change(old: &Token, new: &Outline) -> Option<String> {
    let was = &old.caller;
    let owner = who(was.principal(), was.tenant());
    let kept = new
        .tokens
        .iter()
        .find(|it| it.token == old.token)
        .map(|it| &it.caller);
    let Some(is) =
        kept.filter(|it| (it.principal(), it.tenant()) == (was.principal(), was.tenant()))
    else {
        return Some(format!(
            "A token of {owner} is gone, or has another principal or tenant."
        ));
    };
    let mut needed = new.catalog.scopes().into_iter();
    let lost = needed.find(|scope| was.scopes().contains(scope) && !is.scopes().contains(scope))?;
    Some(format!("A token of {owner} loses the scope {lost:?}."))
}

fn issuer_change(old: &Settings, new: Option<&Settings>) -> Option<String> {
    let Some(new) = new.filter(|new| new.issuer == old.issuer) else {
        return Some("The OAuth issuer is gone, or is another.".into());
    };
    if new.tenant_claim != old.tenant_claim {
        return Some("auth.oauth.tenant_claim has changed.".into());
    }
    let allow = new.allow.as_ref()?;
    let stays = |(claim, values): (&String, &Vec<String>)| {
        values
            .iter()
            .all(|value| allow.get(claim).is_some_and(|now| now.contains(value)))
    };
    let all_stay = old.allow.as_ref().is_some_and(|old| old.iter().all(stays));
    (!all_stay).then(|| "auth.oauth.allow admits fewer.".into())
}
