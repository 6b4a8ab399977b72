//! `mcp-events plan`

use std::collections::HashMap;
use std::path::PathBuf;

use mcp_events::oauth::Settings;
use mcp_events::report::{EventType, Loss, Page, Subscription};
use mcp_events_server::config::{Outline, Token};
use mcp_events_server::{Auth, SignInRule};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{say, table};
use serde::Deserialize;
use serde_json::json;

use super::listing::who;
use crate::admin_client::AdminFlags;

/// Say what a new config would stop, or show to more people
///
/// It exits 1 if the config would end or pause a subscription, or let more people see an event type.
/// Run it before a deploy, since ChatGPT is not told when its subscription stops.
/// It changes nothing, and the read token is enough.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events plan --config new.toml\n  mcp-events plan --config new.toml --against deployed.toml"
)]
pub(crate) struct Plan {
    /// Compare with this older config, and ask no server. This lists all that could stop, whether or not anyone has
    /// subscribed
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
            say("No subscription would end. No event type would be shown to more people.");
        } else {
            let row = |loss: &Loss| {
                let count = match loss.subscriptions {
                    Some(count) => count.to_string(),
                    None if loss.cause == Loss::ACCESS_WIDENED => "-".into(),
                    None => "any".into(),
                };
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
        let (widenings, ends): (Vec<_>, Vec<_>) = losses
            .iter()
            .partition(|it| it.cause == Loss::ACCESS_WIDENED);
        let harms = match (ends.is_empty(), widenings.is_empty()) {
            (true, true) => return Ok(()),
            (false, true) => "end subscriptions, or pause ChatGPT's",
            (true, false) => "let more people see events",
            (false, false) => "end subscriptions, and let more people see events",
        };
        let verb = if self.against.is_some() {
            "could"
        } else {
            "would"
        };
        Err(Failure::failed(format!("this config {verb} {harms}")))
    }

    async fn ask_server(&self) -> Result<Vec<Loss>> {
        let new = Outline::with_credentials(&self.server.config.path)?;
        let auth = Auth::of_subscribers(&new.tokens, new.oauth.as_ref(), "")?;
        let client = self.server.client()?;
        let in_force: InForce = client.get(&["event-types"], &[]).await?;
        let (mut subscriptions, mut after) = (Vec::new(), None);
        loop {
            let paging = [("limit", Some("1000".into())), ("after", after)];
            let page: Page<Subscription> = client.get(&["subscriptions"], &paging).await?;
            subscriptions.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let types = Vec::from_iter(in_force.items.iter().map(|it| it.listed.clone()));
        let mut losses = new.catalog.plan(&auth, &types, &subscriptions);
        let reaches = in_force.items.into_iter();
        let reaches = reaches.map(|it| (it.listed.name, it.reach));
        losses.extend(wider_sources(reaches, &new));
        losses.extend(wider_sign_in(in_force.oauth.as_ref(), &new));
        Ok(losses)
    }
}

/// What `GET /v1/event-types` answers.
#[derive(Deserialize)]
struct InForce {
    items: Vec<TypeInForce>,
    oauth: Option<SignInRule>,
}

#[derive(Deserialize)]
struct TypeInForce {
    #[serde(flatten)]
    listed: EventType,
    #[serde(flatten)]
    reach: Reach,
}

/// What a source's config says of who sees what.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reach {
    audience: Option<Vec<String>>,
    include_private: bool,
}

/// Returns the reach of each event type that a source makes, with the event type's name.
fn reaches(config: &Outline) -> impl Iterator<Item = (String, Reach)> {
    config.sources.iter().flat_map(|source| {
        let reach = || Reach {
            audience: source.audience.clone(),
            include_private: source.includes_private(),
        };
        let names = source.event_type_names();
        names.map(move |name| (name, reach()))
    })
}

fn wider_sources(old: impl Iterator<Item = (String, Reach)>, new: &Outline) -> Vec<Loss> {
    let new: HashMap<_, _> = reaches(new).collect();
    let widening = |(name, was): (String, Reach)| {
        let is = new.get(&name)?;
        let detail = if is.include_private && !was.include_private {
            "Its source would take private messages and confidential items.".into()
        } else if let Some(audience) = &is.audience {
            let known = was.audience?;
            let gained = audience.iter().find(|it| !known.contains(it))?;
            format!("Its audience would gain {gained:?}.")
        } else {
            was.audience?;
            "Its source would no longer have an audience.".into()
        };
        Some(Loss::new(&name, Loss::ACCESS_WIDENED, detail))
    };
    old.filter_map(widening).collect()
}

/// Reports a change that would let people sign in whom nobody has named. Adding a person to `allow` is routine, like
/// adding a token, and is not reported.
fn wider_sign_in(old: Option<&SignInRule>, new: &Outline) -> Option<Loss> {
    let is = SignInRule::of(&new.oauth.as_ref()?.settings);
    let detail = if is.allow_everyone && !old.is_some_and(|was| was.allow_everyone) {
        "Anyone who has an account at the issuer could sign in.".into()
    } else {
        let mut needed = old?.required_scopes.iter();
        let scope = needed.find(|it| !is.required_scopes.contains(it))?;
        format!("Signing in would no longer need the scope {scope:?}.")
    };
    Some(Loss::new("*", Loss::ACCESS_WIDENED, detail))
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
    losses.extend(
        of_tokens
            .chain(of_issuer)
            .map(|detail| Loss::new("*", "revoked", detail)),
    );
    losses.extend(wider_sources(reaches(old), new));
    let old_rule = old.oauth.as_ref().map(|it| SignInRule::of(&it.settings));
    losses.extend(wider_sign_in(old_rule.as_ref(), new));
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
