//! What `serve` prints once clients can connect: what to paste where.

use mcp_events_server::Server;
use mcp_events_server::config::Token;
use mcp_events_util::terminal::{plain, shell_word};

use crate::config_path::ConfigPath;

/// The dashboard has the steps for any further sources.
const MAX_SOURCES: usize = 10;

/// Returns the text. It names the command that prints each secret, and holds no secret but `new_token`.
pub(super) fn banner(server: &Server, path: &ConfigPath, new_token: Option<&str>) -> String {
    let (config, base) = (server.config(), &server.base_url);
    let print = |token: &Token| {
        let mut command = path.command("token");
        if config.tokens.len() > 1 {
            command += &format!(" --principal {}", shell_word(token.caller.principal()));
            if let Some(tenant) = token.caller.tenant() {
                command += &format!(" --tenant {}", shell_word(tenant));
            }
        }
        plain(&command)
    };
    let mut steps = Vec::new();
    let mut step = |what: &str, value: String| steps.push(format!("{what}\n    {value}"));

    let with_oauth = "In ChatGPT or another client, add an MCP server with OAuth and this URL:";
    let first = |is_wanted: fn(&Token) -> bool| config.tokens.iter().find(|it| is_wanted(it));
    if let Some(token) = first(|it| it.sign_in) {
        step(with_oauth, format!("{base}/mcp"));
        match new_token {
            Some(token) => step(
                "On the page that opens, sign in with this token:",
                token.into(),
            ),
            None => step(
                "On the page that opens, sign in with the token that this prints:",
                print(token),
            ),
        }
    } else if config.oauth.is_some() {
        step(with_oauth, format!("{base}/mcp"));
    } else if let Some(token) = first(|it| it.link) {
        step(
            "In ChatGPT, add an MCP server with no authentication and the secret URL that this prints:",
            format!("echo \"{base}/mcp/$({})\"", print(token)),
        );
    } else if let Some(token) = config.tokens.first() {
        step(
            "In your client, add an MCP server with this URL:",
            format!("{base}/mcp"),
        );
        step(
            "Give it the bearer token that this prints. For ChatGPT, write sign_in = true beside that token.",
            print(token),
        );
    }
    let webhooks = config.sources.iter().filter(|it| it.takes_webhooks());
    for source in webhooks.take(MAX_SOURCES) {
        let (name, provider) = (&source.name, source.provider);
        step(
            &format!(
                "Send the webhooks of {name} ({provider}) to this URL, with the secret that the command prints:"
            ),
            format!(
                "{base}/sources/{name}\n    {} --source {name}",
                path.command("token")
            ),
        );
    }
    for source in config
        .sources
        .iter()
        .filter(|it| it.has_connections())
        .take(MAX_SOURCES)
    {
        step(
            &format!(
                "To get a tenant's URL and secret for {} ({}), POST {{\"tenant\": …}} with the admin token to:",
                source.name, source.provider
            ),
            format!(
                "{}/v1/sources/{}/connections",
                server.admin_url, source.name
            ),
        );
    }
    step(
        "Open the dashboard at this URL, and sign in with the token that the command prints:",
        format!(
            "{}/\n    {} --admin",
            server.admin_url,
            path.command("token")
        ),
    );
    if !base.starts_with("https://") {
        steps.push("ChatGPT and services such as GitHub need a public HTTPS address: pass --domain, or write a tunnel's address as public_url.".into());
    }
    format!("\nReady.\n\n{}\n", steps.join("\n"))
}
