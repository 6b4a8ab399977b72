//! `mcp-events init`

use std::io::ErrorKind;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mcp_events_server::config;
use mcp_events_server::config::starter::Starter;
use mcp_events_sources::Provider;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::ids::random_token;
use mcp_events_util::terminal::{own_command, say, shell_word};
use url::Url;

use super::source::offer_of_catch_up;
use crate::config_path::ConfigPath;

/// Write a new config with fresh tokens
///
/// It never overwrites a file. The config has no event types until you describe some, or run `source add`.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  mcp-events init\n  mcp-events init --source github --public-url https://example.ngrok-free.app"
)]
pub(crate) struct Init {
    /// Take events from this service, and print what to paste where
    #[arg(long, value_parser = provider_parser())]
    source: Option<Provider>,
    /// Add the three demo event types of `dev`, such as comment.created
    #[arg(long, conflicts_with = "source")]
    demo: bool,
    /// The address of your tunnel or TLS proxy, if you have one already
    #[arg(long, value_name = "URL", value_parser = config::public_url)]
    public_url: Option<Url>,
    /// Make the token work in a secret URL, in place of the sign-in
    #[arg(long)]
    link: bool,
    #[command(flatten)]
    config: ConfigPath,
}

impl Init {
    pub(super) fn run(self) -> Result {
        let base = self
            .public_url
            .as_ref()
            .map_or("<public_url>", |url| url.as_str().trim_end_matches('/'));
        let (mut starter, instructions) = match self.source {
            Some(provider) => {
                let (secret, instructions) =
                    instructions(provider, &format!("{base}/sources/{provider}"));
                (
                    Starter::with_source(&provider.to_string(), &secret),
                    Some(instructions),
                )
            }
            None if self.demo => (Starter::demo(), None),
            None => (Starter::empty(), None),
        };
        if self.public_url.is_some() {
            starter.set_public_url(base);
        }
        if self.link {
            starter.set_link();
        }
        let path = self.config.path.to_string_lossy();
        starter
            .write(&self.config.path)
            .map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => Failure::usage(format!(
                    "{path} exists; move it away, or name another with --config"
                )),
                _ => Failure::usage(format!("cannot write {path}: {error}")),
            })?;

        let serve = format!("  {} serve --config {}", own_command(), shell_word(&path));
        match instructions {
            None if self.demo => say(format_args!("Wrote {path}. Start the server:\n{serve}")),
            None => say(format_args!(
                "Wrote {path}. Describe your app's event types in it, or add a source:\n  {}\n\nThen start the server:\n{serve}",
                self.config.command("source add github")
            )),
            Some(instructions) => {
                say(format_args!("Wrote {path}."));
                if self.public_url.is_none() {
                    say(
                        "\nIt needs a public address. Add --domain NAME to the next command on a host that has a name,\n\
                         or open a tunnel to 127.0.0.1:8080 and write its address as public_url in that file.",
                    );
                }
                say(format_args!(
                    "\nStart the server:\n{serve}\n\n{instructions}"
                ))
            }
        };
        if self.source == Some(Provider::Github) {
            say(offer_of_catch_up());
        }
        if self.link {
            say_link(base, &starter.token);
        }
        Ok(())
    }
}

pub(super) fn say_link(base: &str, token: &str) {
    say(format_args!(
        "\nIn ChatGPT's developer mode, add an MCP server with no authentication and this URL. Keep it secret.\n  {base}/mcp/{token}"
    ));
}

fn provider_parser() -> impl TypedValueParser<Value = Provider> {
    PossibleValuesParser::new(["github", "slack", "stripe"])
        .try_map(|name| Provider::from_str(&name, false))
}

/// Returns the value for the source's `secret` key, and the steps to follow on the provider's settings page.
fn instructions(provider: Provider, url: &str) -> (toml::Value, String) {
    let secret = random_token();
    let mut text = format!("Set up {provider}:");
    for (index, step) in provider.setup_steps(url, &secret).iter().enumerate() {
        text += &format!("\n  {}. {step}", index + 1);
    }
    let Some(variable) = provider.issued_secret() else {
        return (secret.into(), text);
    };
    text += &format!("\nThe server needs that secret in {variable}.");
    let from_environment = toml::Table::from_iter([("env".to_owned(), variable.into())]);
    (from_environment.into(), text)
}
