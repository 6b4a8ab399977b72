//! `mcp-events source add`

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};

use mcp_events_client::http_url;
use mcp_events_server::config::starter::Starter;
use mcp_events_server::config::{Addresses, Outline};
use mcp_events_sources::Provider;
use mcp_events_sources::is_source_name;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::terminal::{own_command, say, shell_word};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use crate::commands::init::say_link;
use crate::config_path::ConfigPath;

/// The placeholder for a feed's URL. Names under `.invalid` are reserved, and never resolve.
const NO_FEED: &str = "https://example.invalid/feed.xml";

/// Add a source to the config, and print what to paste where
///
/// The rest of the file stays as it is. If there is no config, it writes one.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  mcp-events source add github --catch-up example-org/checkout
  mcp-events source add linear --secret-env LINEAR_WEBHOOK_SECRET
  mcp-events source add web
  mcp-events source add feed --name rust --url https://blog.rust-lang.org/feed.xml")]
pub(crate) struct Add {
    /// Which service sends the events, or how they are fetched
    provider: Provider,
    /// The source's name, which ends its URL and starts the names of its event types [default: the provider]
    #[arg(long)]
    name: Option<String>,
    /// Read the source's secret from this environment variable, and keep it out of the file
    #[arg(long, value_name = "NAME")]
    secret_env: Option<String>,
    /// For a feed or a poll, the URL to fetch
    #[arg(long)]
    url: Option<String>,
    /// For GitHub, fetch the deliveries that fail while the server is away, with the token in GITHUB_TOKEN
    #[arg(long, value_name = "OWNER/NAME or ORGANIZATION")]
    catch_up: Option<String>,
    /// The tenant that the source belongs to, or false to share it among all. Required once callers have tenants
    #[arg(long, allow_hyphen_values = true)]
    tenant: Option<String>,
    /// In a new config, make the token work in a secret URL, in place of the sign-in
    #[arg(long)]
    link: bool,
    #[command(flatten)]
    config: ConfigPath,
}

impl Add {
    pub(super) fn run(self) -> Result {
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| self.provider.to_string());
        if !is_source_name(&name) {
            return Err(Failure::usage(
                "--name goes in a URL, so write only letters, digits, _ and -",
            ));
        }
        let secret = self.provider.new_secret();
        let outline = self.write(&name, &self.table(&name, &secret)?)?;
        self.instruct(&name, &secret, &outline);
        if let Some(token) = outline.tokens.first().filter(|_| self.link) {
            say_link("<public_url>", &token.token);
        }
        Ok(())
    }

    fn table(&self, name: &str, secret: &str) -> Result<Table> {
        let one =
            |key: &str, value: Value| Value::from(Table::from_iter([(key.to_owned(), value)]));
        let mut table = Table::new();
        table.insert("name".into(), name.into());
        table.insert("provider".into(), self.provider.to_string().into());
        match (self.provider.is_polled(), &self.url, &self.secret_env) {
            (_, None, None) if self.provider.is_on_demand() => None,
            _ if self.provider.is_on_demand() => {
                return Err(Failure::usage(
                    "web and clock take no --url or --secret-env; each subscriber says what to watch",
                ));
            }
            (true, _, Some(_)) => {
                return Err(Failure::usage(
                    "--secret-env is not for a source that is polled",
                ));
            }
            (false, Some(_), _) => {
                return Err(Failure::usage("--url is only for a feed or a poll"));
            }
            (true, url, None) => {
                let mut poll = Table::new();
                match (url, self.provider) {
                    (Some(url), _) => {
                        poll.insert("url".into(), http_url(url, "--url")?.as_str().into())
                    }
                    (None, Provider::Feed) => poll.insert("url".into(), NO_FEED.into()),
                    (None, _) => poll.insert("command".into(), vec!["date", "+%F"].into()),
                };
                poll.insert(
                    "every".into(),
                    if self.provider == Provider::Feed {
                        "5m"
                    } else {
                        "1m"
                    }
                    .into(),
                );
                table.insert("poll".into(), poll.into())
            }
            (false, None, Some(variable)) => {
                table.insert("secret".into(), one("env", variable.as_str().into()))
            }
            (false, None, None) => table.insert("secret".into(), secret.into()),
        };
        if self.provider == Provider::Hmac {
            table.insert("signature".into(), one("header", "X-Signature".into()));
        }
        if let Some(owner) = &self.catch_up {
            if self.provider != Provider::Github {
                return Err(Failure::usage("--catch-up is only for github"));
            }
            table.insert("catch_up".into(), catch_up(owner));
        }
        table.insert("access".into(), "authenticated".into());
        match self.tenant.as_deref() {
            Some("false") => table.insert("tenant".into(), false.into()),
            Some(tenant) => table.insert("tenant".into(), tenant.into()),
            None => None,
        };
        Ok(table)
    }

    /// Adds the source to the config file, or writes a new config. Nothing is written unless the result is valid.
    fn write(&self, name: &str, table: &Table) -> Result<Outline> {
        let path = &self.config.path;
        let cannot = |verb: &str, error| {
            Failure::usage(format!("cannot {verb} {}: {error}", path.display()))
        };
        let old = match fs::read_to_string(path) {
            Ok(old) => old,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut starter = Starter::empty();
                if self.link {
                    starter.set_link();
                }
                starter.text = with_source(&starter.text, table);
                let outline = Outline::of_text(path, &starter.text)?;
                starter
                    .write(path)
                    .map_err(|error| cannot("write", error))?;
                say(format_args!("Wrote {}.", path.display()));
                return Ok(outline);
            }
            Err(error) => return Err(cannot("read", error)),
        };
        if self.link {
            return Err(Failure::usage(format!(
                "--link is for a new config; in {}, write link = true beside the token",
                path.display()
            )));
        }
        let before = Outline::of_text(path, &old).ok();
        let has_tenants = before.as_ref().is_some_and(|old| old.has_tenants);
        if has_tenants && self.tenant.is_none() {
            return Err(Failure::usage(
                "callers have tenants, so say whose the source is with --tenant NAME, or share it with --tenant false",
            ));
        }
        if before.is_some_and(|old| old.sources.iter().any(|it| it.name == name)) {
            return Err(Failure::usage(format!(
                "{} has a source named {name} already; to add a second, give it another --name",
                path.display()
            )));
        }
        let new = with_source(&old, table);
        let outline = Outline::of_text(path, &new)?;
        // Write in place, so that the file keeps its owner, its mode and any link to it.
        let written = match new.strip_prefix(&old) {
            Some(added) => OpenOptions::new()
                .append(true)
                .open(path)
                .and_then(|mut file| file.write_all(added.as_bytes())),
            None => fs::write(path, new),
        };
        written.map_err(|error| cannot("write", error))?;
        Ok(outline)
    }

    fn instruct(&self, name: &str, secret: &str, outline: &Outline) {
        let path = self.config.path.to_string_lossy();
        let Some(source) = outline.sources.iter().find(|it| it.name == name) else {
            return;
        };
        let types = Vec::from_iter(source.event_type_names());
        let of_tenant = source
            .tenant
            .as_ref()
            .map(|it| format!(" of {it}"))
            .unwrap_or_default();
        say(format_args!(
            "Added the source {name} to {path}. Any signed-in caller{of_tenant} can subscribe to its event types:"
        ));
        for event_type in &types {
            say(format_args!("  {event_type}"));
        }

        let run = |command: &str| {
            format!(
                "  {} {command} --config {}",
                own_command(),
                shell_word(&path)
            )
        };
        if self.provider.is_on_demand() {
            let example = match self.provider {
                Provider::Clock => "Wake me in twenty minutes.",
                _ => "Tell me when the price on this page falls below 100.",
            };
            say(format_args!(
                "\nStart the server, or restart it if it is running:\n{}\nThen ask your agent: \"{example}\"",
                run("serve")
            ));
            return;
        }
        if self.provider.is_polled() {
            match (&self.url, self.provider) {
                (Some(_), _) => say(""),
                (None, Provider::Feed) => say("\nWrite the feed's address as its poll.url."),
                (None, _) => say(
                    "\nIt polls today's date. In its poll, write your own url, command, tool or resource.",
                ),
            };
            say(format_args!(
                "To see what a poll finds:\n{}",
                run(&format!("source dry-run {name}"))
            ));
        } else {
            let addresses = Addresses::load(&self.config.path).ok();
            let public = addresses.as_ref().and_then(|it| it.public.as_ref());
            let local = addresses.as_ref().map_or("<public_url>", |it| &it.local);
            let url = format!(
                "{}/sources/{name}",
                public.map_or(local, |url| url.as_str().trim_end_matches('/'))
            );
            let shown = self
                .secret_env
                .as_ref()
                .map_or(secret.to_owned(), |it| format!("the value of {it}"));
            say("");
            for (index, step) in source.setup_steps(&url, &shown).iter().enumerate() {
                say(format_args!("  {}. {step}", index + 1));
            }
            match (&self.secret_env, &source.provider.issued_secret()) {
                (Some(variable), _) => say(format_args!(
                    "\nThe server needs that secret in {variable}."
                )),
                (None, Some(variable)) => say(format_args!(
                    "\nWrite that secret in {path}, in place of the stand-in {secret}.\n\
                     To keep it out of the file, write secret = {{ env = \"{variable}\" }}."
                )),
                (None, None) => true,
            };
            if self.catch_up.is_some() {
                say(
                    "\nFor catch_up, the server needs a token that may read the webhooks, in GITHUB_TOKEN.",
                );
            } else if self.provider == Provider::Github {
                say(offer_of_catch_up());
            }
            if public.is_none() {
                say(
                    "\nOnly this machine reaches that URL. For a hosted service, open a tunnel to it, and set public_url.",
                );
            }
        }
        say(format_args!(
            "\nStart the server, or restart it if it is running:\n{}",
            run("serve")
        ));
        // With no `items`, a poll's answer is one item, which can change but is never added. So suggest the last
        // type, `changed`.
        let example = if self.provider == Provider::Poll {
            &types[types.len() - 1]
        } else {
            &types[0]
        };
        say(format_args!(
            "Then wake a subscriber with an example:\n{}",
            run(&format!("trigger {example}"))
        ));
    }
}

fn catch_up(owner: &str) -> Value {
    let key = if owner.contains('/') {
        "repository"
    } else {
        "organization"
    };
    let token = Table::from_iter([("env".into(), "GITHUB_TOKEN".into())]);
    Table::from_iter([(key.into(), owner.into()), ("token".into(), token.into())]).into()
}

pub(crate) fn offer_of_catch_up() -> String {
    format!(
        "\nGitHub does not retry a failed delivery. To get the deliveries that fail while the server is away, add this to the source,\n\
         and set GITHUB_TOKEN to a token that may read the webhooks:\n  catch_up = {}",
        catch_up("owner/name")
    )
}

/// Returns the config's text with one more source, and nothing else changed. `toml_edit` would drop the file's BOM and
/// its CRLF line ends.
fn with_source(text: &str, table: &Table) -> String {
    let root = DeTable::parse_recoverable(text).0;
    let list = root
        .get_ref()
        .get("sources")
        .filter(|value| matches!(value.get_ref(), DeValue::Array(_)))
        .map(|list| list.span().start);
    // TOML does not allow `[[sources]]` after a list that is written inline, so insert the source into that list.
    if let Some(start) = list.filter(|&start| !text[start..].starts_with("[[")) {
        let (before, after) = text.split_at(start + 1);
        return format!("{before}{}, {after}", Value::from(table.clone()));
    }
    let mut lines = vec![String::new(), "[[sources]]".into()];
    if !text.is_empty() && !text.ends_with('\n') {
        lines.insert(0, String::new());
    }
    lines.extend(table.iter().map(|(key, value)| format!("{key} = {value}")));
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    format!("{text}{}{end}", lines.join(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_that_are_no_list_are_left_as_they_are_and_refused() {
        for old in ["sources = é\n", "sources = 'é'\n", "sources ="] {
            let new = with_source(old, &Table::new());
            assert!(new.starts_with(old), "{new}");
            assert!(Outline::of_text("config.toml".as_ref(), &new).is_err());
        }
    }
}
