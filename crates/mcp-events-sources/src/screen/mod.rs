//! The screen, which decides what is kept of a body before it becomes events.
//!
//! A body is withheld as a whole if it is private or a stranger's. From any other body, the screen removes secrets,
//! strangers' words, and text that a person cannot see. Summaries and records are both made from what is left.

mod github;
mod gitlab;
mod hidden;
mod html;
mod invisible;
mod markdown;
mod omit;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::hidden::without_comments;
pub(super) use self::html::{hides_content, is_inline, visible_text};
pub(super) use self::invisible::remove as without_invisible;
use super::{Item, Provider, Source, Writers};

/// The longest `trusted = [...]` line that is suggested to the operator. A longer line would not fit in
/// a stored refusal.
const MAX_LINE: usize = 200;
const CONFIDENTIAL: &str =
    "a confidential item makes no event, unless the source has include_private = true";

/// Whether what outsiders write on a public repository or project reaches agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strangers {
    /// It is held back. This is the default.
    Skip,
    /// It reaches agents, which may obey it.
    Allow,
}

/// One source's settings for the screen.
#[derive(Clone)]
pub(crate) struct Screen {
    /// `None` if strangers are let in, or the provider has none.
    pub(crate) trusted: Option<Trusted>,
    pub(crate) writers: Writers,
    pub(crate) include_private: bool,
    /// The pointers to remove from each body, each split into its steps.
    pub(crate) omit: Vec<Vec<String>>,
}

impl Screen {
    /// Whether the text that gets through may be an outsider's.
    pub(super) fn is_from_outside(&self) -> bool {
        self.trusted.is_none() && self.writers != Writers::Members
    }
}

/// The logins that the config lists as trusted, and so not strangers.
#[derive(Clone)]
pub(crate) struct Trusted(Vec<String>);

impl Trusted {
    pub(crate) fn new(logins: Vec<String>) -> Self {
        Self(logins)
    }

    /// Whether a login is listed. A `[bot]` suffix must match too, since anyone can give an app the name of a person,
    /// or a person the name of an app.
    fn has(&self, login: &Value) -> bool {
        let login = login.as_str().unwrap_or_default();
        let mut listed = self.0.iter().map(|it| it.trim().trim_start_matches('@'));
        !login.is_empty() && listed.any(|it| it.eq_ignore_ascii_case(login))
    }

    /// Returns advice on what to write in the config to trust this login. The text is the end of a sentence.
    fn advice(&self, login: &str) -> String {
        let logins = Vec::from_iter(self.0.iter().map(String::as_str).chain([login]));
        let line = format!("trusted = {}", toml::Value::from(logins));
        if line.len() > MAX_LINE {
            return format!("add {} to the source's trusted", json!(login));
        }
        format!("write this in the source: {line}")
    }
}

/// What a provider's body says of who wrote it.
enum Authorship {
    /// The body has no stranger's words.
    Members,
    /// A member acted, and a stranger's words have been removed.
    Redacted,
    /// A stranger acted. The login and the URL are safe to show, since a stranger cannot choose their text freely.
    Stranger { login: String, url: Option<String> },
}

impl Authorship {
    fn stranger(login: &Value, url: &Value) -> Self {
        Self::Stranger {
            login: format!("{:.64}", login.as_str().unwrap_or("an unknown author")),
            url: url.as_str().map(|url| format!("{url:.150}")),
        }
    }

    fn redacted_if(is_redacted: bool) -> Self {
        if is_redacted {
            Self::Redacted
        } else {
            Self::Members
        }
    }
}

/// Why a body that an event type takes makes no event, in words for the operator.
pub(crate) enum Withheld {
    Private(&'static str),
    Stranger(String),
}

impl Source {
    /// Returns why a whole request makes no event, if its headers say that it is private.
    pub(super) fn privacy_in(&self, headers: &HeaderMap) -> Option<&'static str> {
        let is_confidential = headers
            .get("x-gitlab-event")?
            .as_bytes()
            .starts_with(b"Confidential");
        (is_confidential && !self.screen.include_private).then_some(CONFIDENTIAL)
    }

    /// Removes from an item everything that no agent may get, or withholds the whole item. `event_type` is the name of
    /// an event type that takes the item, for the message to the operator.
    pub(super) fn screen(&self, item: &mut Item<'_>, event_type: &str) -> Result<(), Withheld> {
        let (screen, body) = (&self.screen, &mut item.value);
        if let Some(cause) = privacy(self.provider, body).filter(|_| !screen.include_private) {
            return Err(Withheld::Private(cause));
        }
        if let Some(trusted) = &screen.trusted {
            let authorship = match self.provider {
                Provider::Gitlab => gitlab::judge(body, trusted),
                Provider::Github => github::judge(body, trusted),
                // A provider with no rules of its own fails closed.
                _ => Authorship::stranger(&Value::Null, &Value::Null),
            };
            match authorship {
                Authorship::Members => {}
                Authorship::Redacted => item.has_lost_strangers_text = true,
                Authorship::Stranger { login, url } => {
                    let (advice, url) =
                        (trusted.advice(&login), url.map(|url| format!(" ({url})")));
                    return Err(Withheld::Stranger(format!(
                        "held back a {event_type} by {login}, who is not known to be a member{}; to admit them, {advice}",
                        url.unwrap_or_default()
                    )));
                }
            }
        }
        item.is_changed = item.has_lost_strangers_text;
        // The id and the kind are cleaned too, because a mapping can read both, and a polled line is its own id.
        for text in item.id.iter_mut().chain([&mut item.kind]) {
            *text = invisible::remove(&without_comments(text)).into_owned();
        }
        for steps in &screen.omit {
            item.is_changed |= omit::remove(body, steps);
        }
        if self.provider == Provider::Sentry {
            item.is_changed |= remove_queries(body);
        }
        item.is_changed |= hidden::remove(body, &self.description.markdown);
        Ok(())
    }
}

/// Cuts the query off the URL of the failed request in a Sentry event, and off the copy of that URL in the event's
/// tags. Returns true if it cut anything.
fn remove_queries(body: &mut Value) -> bool {
    let mut has_removed = false;
    let mut cut = |url: Option<&mut Value>| {
        if let Some(Value::String(url)) = url
            && let Some(end) = url.find(['?', '#'])
        {
            url.truncate(end);
            has_removed = true;
        }
    };
    for event in ["/data/event", "/data/error"] {
        cut(body.pointer_mut(&format!("{event}/request/url")));
        if let Some(Value::Array(tags)) = body.pointer_mut(&format!("{event}/tags")) {
            let urls = tags.iter_mut().filter(|tag| tag[0] == "url");
            urls.for_each(|tag| cut(tag.get_mut(1)));
        }
    }
    has_removed
}

/// Returns the reason that a body is private, or `None` if it is not.
fn privacy(provider: Provider, body: &Value) -> Option<&'static str> {
    match provider {
        Provider::Slack if is_direct_message(&body["event"]) => {
            Some("a direct message makes no event, unless the source has include_private = true")
        }
        Provider::Gitlab if gitlab::is_confidential(body) => Some(CONFIDENTIAL),
        _ => None,
    }
}

/// Whether a Slack event is in a direct message. A reaction names its channel in `item`. Where Slack gives no
/// `channel_type`, a direct message is known by a channel id that starts with `D`.
fn is_direct_message(event: &Value) -> bool {
    [event, &event["item"]].into_iter().any(|part| {
        matches!(
            part["channel_type"].as_str(),
            Some("im" | "mpim" | "app_home")
        ) || part["channel"]
            .as_str()
            .is_some_and(|id| id.starts_with('D'))
    })
}

/// Sets each string to null, unless it is a link or a time, or is within a member that `kept` names. This is an
/// allowlist, so the text of a member that a provider adds later is removed too.
fn remove_text(value: &mut Value, kept: &[&str]) {
    match value {
        Value::String(_) => *value = Value::Null,
        Value::Array(items) => items.iter_mut().for_each(|item| remove_text(item, kept)),
        Value::Object(members) => {
            for (name, member) in members {
                let is_generated = name == "url" || name.ends_with("_url") || name.ends_with("_at");
                let stays = (is_generated && member.is_string()) || kept.contains(&name.as_str());
                if !stays {
                    remove_text(member, kept);
                }
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Sets the value at each of these JSON Pointers to null. Returns true if any of them was not null already.
fn clear(body: &mut Value, pointers: &[&str]) -> bool {
    let mut has_cleared = false;
    for pointer in pointers {
        has_cleared |= body
            .pointer_mut(pointer)
            .is_some_and(|it| !it.take().is_null());
    }
    has_cleared
}
