//! `mcp-events dev`

use std::fmt::Display;
use std::io::ErrorKind;
use std::time::Duration;

use console::style;
use mcp_events::report::{EventType, Page};
use mcp_events::webhook::{Received, Secret};
use mcp_events::{Caller, Dialect, Published};
use mcp_events_client::{Callback, Client, DEFAULT_LISTEN};
use mcp_events_server::Server;
use mcp_events_server::config::{Config, LISTEN, Outline, Overrides, Token, starter};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::ids::random_token;
use mcp_events_util::net::Listener;
use mcp_events_util::sample::sample;
use mcp_events_util::terminal::{own_command, plain, say, shell_word};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::signals::{Signal, Signals};
use crate::admin_client::AdminClient;
use crate::config_path::ConfigPath;
use crate::logging::hush;

const PRINCIPAL: &str = "dev";
/// The tenant of the `dev` principal. A digit fits a tenant field of either type, string or number.
const TENANT: &str = "1";
const LAST_LINES: Duration = Duration::from_millis(200);

/// Run a demo server, and deliver one event to show that it works
///
/// It subscribes a local receiver, publishes one event, and then stays up. If there is no config, it writes one with
/// three demo event types. If the config has no type to publish, it adds those three for this run only.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  mcp-events dev")]
pub(crate) struct Dev {
    #[command(flatten)]
    config: ConfigPath,
}

/// What this run adds to the config, in memory only. The tokens can be printed, since they are valid only for this run.
struct Extras {
    token: String,
    admin_token: String,
    publish_token: String,
    callback_url: String,
    secret: Secret,
}

/// One event type, with arguments and data that match.
struct Example {
    name: String,
    arguments: Value,
    data: Value,
}

impl Dev {
    pub(super) async fn run(self) -> Result {
        let mut signals = Signals::catch()?;
        let path = self.config.path.display();
        match starter::Starter::demo().write(&self.config.path) {
            Ok(()) => step(
                "config",
                format_args!("wrote {path}, with three demo event types"),
            ),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                step("config", format_args!("using {path}"))
            }
            Err(error) => return Err(Failure::usage(format!("cannot write {path}: {error}"))),
        }
        let listener = Listener::bind("127.0.0.1:0", "the loopback interface").await?;
        let [token, admin_token, publish_token] = [(); 3].map(|()| random_token());
        let extras = Extras {
            token,
            admin_token,
            publish_token,
            callback_url: listener.url(),
            secret: Secret::generate(),
        };
        let mut config = self.load(&extras)?;
        move_if_taken(&mut config.listen);
        let has_admin_moved = move_if_taken(&mut config.admin.listen);
        hush(true);
        let mut server = Server::start(config).await?;
        step(
            "serve",
            format_args!(
                "MCP at {}/mcp, publishing at {}/v1/events",
                server.url, server.admin_url
            ),
        );

        let (sender, mut deliveries) = mpsc::unbounded_channel();
        let callback = Callback {
            secret: extras.secret.clone(),
            wrong_echo: false,
        };
        let router = callback.router(move |received, line| {
            match received {
                Received::Challenge(_) => step(
                    "challenge",
                    "the server verified the callback, which echoed its challenge",
                ),
                Received::Duplicate => step(
                    "duplicate",
                    "the callback acknowledged a repeat, and did not handle it again",
                ),
                Received::Message(_) => return sender.send(line).is_ok(),
            }
            true
        });
        tokio::spawn(listener.serve(router, CancellationToken::new()));

        let shown = async {
            let (example, event_id) = demonstrate(&server, &extras).await?;
            let delivery = tokio::time::timeout(Duration::from_secs(10), deliveries.recv())
                .await
                .ok()
                .flatten();
            show(&delivery.ok_or_else(|| {
                Failure::failed("the example event did not match the example arguments")
            })?);
            self.suggest(&server, &extras, &example, &event_id, has_admin_moved);
            Result::Ok(())
        };
        let shown = shown.await;
        // The example's attempt is logged after its callback has answered. Wait, so that the line is still hushed.
        tokio::time::sleep(LAST_LINES).await;
        hush(false);
        if let Err(failure) = shown {
            tracing::error!(
                "the server is up, but the demonstration stopped: {}",
                plain(&failure.to_string())
            );
            tracing::info!(
                "it builds its event from each schema's `examples`, so adding some may help"
            );
        }
        let outcome = loop {
            tokio::select! {
                failure = server.failed() => break Err(failure),
                Some(delivery) = deliveries.recv() => show(&delivery),
                signal = signals.next() => match signal {
                    Signal::Reload => server.reload(self.load(&extras)).await,
                    Signal::Stop => break Ok(()),
                },
            }
        };
        server.stop().await;
        outcome
    }

    fn load(&self, extras: &Extras) -> Result<Config> {
        let types = Outline::load(&self.config.path)?.catalog.event_types();
        let has_demo = types.iter().all(|it| it.on_demand);
        if has_demo {
            step(
                "config",
                "it has no event type to publish, so three demo types are added for this run",
            );
        }
        let overrides = Overrides {
            has_demo,
            ..Overrides::default()
        };
        let mut config = Config::load_with(&self.config.path, &overrides)?;
        // The demonstration connects by address, which no certificate for a public name covers.
        if config.tls.take().is_some() {
            config.listen = LISTEN.into();
        }
        let scopes: Vec<_> = config
            .tokens
            .iter()
            .flat_map(|token| token.caller.scopes().to_vec())
            .collect();
        let mut caller = Caller::new(PRINCIPAL).with_scopes(scopes);
        if config.tokens.iter().any(|it| it.caller.tenant().is_some())
            || config
                .oauth
                .as_ref()
                .is_some_and(|it| it.settings.tenant_claim.is_some())
        {
            caller = caller.with_tenant(TENANT);
        }
        config.tokens.push(Token {
            token: extras.token.clone(),
            caller,
            link: false,
            sign_in: false,
        });
        config.admin.further_tokens.push(extras.admin_token.clone());
        config
            .admin
            .publish_tokens
            .push(extras.publish_token.clone());
        let trusted = &mut config.settings.trusted_origins;
        trusted.extend([
            extras.callback_url.clone(),
            format!("http://{DEFAULT_LISTEN}"),
        ]);
        trusted.sort();
        trusted.dedup();
        config.settings.log_attempts = true;
        Ok(config)
    }

    fn suggest(
        &self,
        server: &Server,
        extras: &Extras,
        example: &Example,
        event_id: &str,
        has_admin_moved: bool,
    ) {
        let Example {
            name,
            arguments,
            data,
        } = example;
        let mut config = shell_word(
            &std::path::absolute(&self.config.path)
                .unwrap_or_default()
                .to_string_lossy(),
        );
        if has_admin_moved {
            config += &format!(" --url {}", server.admin_url);
        }
        let publish = format!(
            "{} publish {} {} --config {config}",
            own_command(),
            shell_word(name),
            shell_word(&data.to_string())
        );
        let curl = format!(
            "curl {}/v1/events -H 'Authorization: Bearer {}' -H 'Content-Type: application/json' -d {}",
            server.admin_url,
            extras.publish_token,
            shell_word(&json!({ "name": name, "data": data }).to_string()),
        );
        say(format_args!(
            "\n{}",
            style("It works. The server stays up until Ctrl-C. In another terminal:").bold()
        ));
        let check = format!(
            "{} check server {}/mcp --token {} --event {} --arguments {} --trigger {}",
            own_command(),
            server.url,
            extras.token,
            shell_word(name),
            shell_word(&arguments.to_string()),
            shell_word(&publish),
        );
        let suggestions = [
            ("Publish another event", publish),
            ("Publish as your app would", curl),
            (
                "Ask what became of an event",
                format!("{} explain {event_id} --config {config}", own_command()),
            ),
            ("Grade this server", check),
        ];
        for (purpose, command) in suggestions {
            say(format_args!(
                "\n  {}\n  {command}",
                style(format!("# {purpose}")).dim()
            ));
        }
        say(format_args!(
            "\nThe dashboard is at {}/#token={}",
            server.admin_url, extras.admin_token
        ));
        say(
            "To connect ChatGPT, stop this server, and follow docs/chatgpt.md in an empty folder.\n",
        );
    }
}

/// If the address is in use, changes its port to 0, which picks any free port, and tells the user. Returns true if so.
fn move_if_taken(address: &mut String) -> bool {
    let is_taken = std::net::TcpListener::bind(&*address)
        .is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    if let Some((host, _)) = address.rsplit_once(':').filter(|_| is_taken) {
        step(
            "ports",
            format_args!("{address} is in use, so a free port takes its place"),
        );
        *address = format!("{host}:0");
    }
    is_taken
}

/// Subscribes as ChatGPT would and publishes as an app would, through the real listeners. Returns the example and the
/// id of its event.
async fn demonstrate(server: &Server, extras: &Extras) -> Result<(Example, String)> {
    let url = format!("{}/mcp", server.url)
        .parse()
        .map_err(Failure::failed)?;
    let mut client = Client::new(url, Some(extras.token.clone()), Dialect::ChatGpt)?;
    client.connect().await?;
    client.list().await?.result()?;
    let names: Vec<_> = client
        .event_types
        .iter()
        .filter_map(|event_type| event_type["name"].as_str())
        .collect();
    step(
        "discover",
        format_args!("the server offers {}", names.join(", ")),
    );

    let admin = AdminClient::new(&server.admin_url, extras.admin_token.clone())?;
    let in_force: Page<EventType> = admin.get(&["event-types"], &[]).await?;
    let first = in_force
        .items
        .iter()
        .find(|it| names.contains(&it.name.as_str()) && !it.on_demand);
    let example = Example::new(
        first.ok_or_else(|| Failure::failed("no event type that can be published is listed"))?,
    );
    let Example {
        name,
        arguments,
        data,
    } = &example;
    let delivery = json!({ "mode": "webhook", "url": format!("{}/", extras.callback_url), "secret": extras.secret.expose() });
    let subscribed = client
        .call(
            "events/subscribe",
            json!({ "name": name, "arguments": arguments, "delivery": delivery }),
        )
        .await?;
    let id = subscribed.result()?["id"].as_str().unwrap_or_default();
    step(
        "subscribe",
        format_args!("subscription {id} to {name} {arguments}"),
    );

    let event = json!({ "name": name, "data": data, "audience": [PRINCIPAL] }).to_string();
    let Published { event_id, .. } = admin.post(&["events"], event).await?;
    step("publish", format_args!("{event_id} is stored"));
    Ok((example, event_id))
}

impl Example {
    fn new(event_type: &EventType) -> Self {
        let (mut arguments, mut data) = (
            sample(&event_type.input_schema),
            sample(&event_type.payload_schema),
        );
        if let Some(field) = &event_type.tenant {
            let as_number = TENANT.parse().ok().filter(|_| data[field].is_number());
            data[field] = as_number.unwrap_or_else(|| TENANT.into());
        }
        for (name, argument) in arguments.as_object_mut().into_iter().flatten() {
            match data.get(name) {
                Some(field) => argument.clone_from(field),
                None if event_type.payload_schema["properties"].get(name).is_some() => {
                    data[name] = argument.clone()
                }
                None => {}
            }
        }
        Self {
            name: event_type.name.clone(),
            arguments,
            data,
        }
    }
}

fn show(delivery: &str) {
    step("delivery", format_args!("signature verified: {delivery}"));
}

fn step(name: &str, what: impl Display) {
    say(format_args!(
        "{} {}",
        style(format!("{name:>10}")).green().bold(),
        plain(&what.to_string())
    ));
}
