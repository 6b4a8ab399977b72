//! The page of commands, from their help.

use clap::{Arg, Command};
use mcp_events_cli::help::GROUPS;

use super::cell;

const OPENING: &str = "# Commands

`mcp-events help COMMAND` prints the same facts, with examples. Commands print times in your own time zone, but the fields of `--json` are in UTC.
The variable `MCP_EVENTS_LOG` sets the level of the log: `off`, `error`, `warn`, `info` (the default), `debug` or `trace`.

These flags are shared. A command that asks a running server finds the server's address and token in the config, unless you give both.

";
const HEADING: &str = "| Argument | Meaning |\n|---|---|\n";

pub(super) fn page() -> String {
    let mut root = mcp_events_cli::command();
    root.build();
    let shared = root.find_subcommand("events").unwrap().get_arguments();
    let shared = shared.filter(|it| {
        matches!(
            it.get_long(),
            Some("config" | "url" | "token" | "log-format")
        )
    });
    let shared = Vec::from_iter(shared.map(row));
    let mut page = format!("{OPENING}{HEADING}{}", shared.concat());
    for (heading, names) in GROUPS {
        page += &format!("\n## {heading}\n");
        for name in names {
            page += &section(name, root.find_subcommand(name).unwrap(), &shared);
        }
    }
    page
}

/// Describes a command and its subcommands, less the rows in `shared`.
fn section(name: &str, command: &Command, shared: &[String]) -> String {
    let mut section = String::new();
    if !command.is_subcommand_required_set() {
        let about = command
            .get_long_about()
            .or(command.get_about())
            .unwrap()
            .to_string();
        let about = about.replacen("\n\n", ". ", 1);
        section += &format!(
            "\n### `{name}`\n\n{}.\n",
            escape(about.trim_end_matches('.'))
        );
        let own = command.get_arguments().filter(|it| it.get_id() != "help");
        let rows = String::from_iter(own.map(row).filter(|row| !shared.contains(row)));
        if !rows.is_empty() {
            section += &format!("\n{HEADING}{rows}");
        }
    }
    for inner in command
        .get_subcommands()
        .filter(|it| it.get_name() != "help")
    {
        section += &self::section(&format!("{name} {}", inner.get_name()), inner, shared);
    }
    section
}

fn row(argument: &Arg) -> String {
    let help = argument.get_help().unwrap().to_string();
    let mut meaning = escape(&help);
    let mut name = argument
        .get_long()
        .map(|it| format!("--{it} "))
        .unwrap_or_default();
    if argument.get_action().takes_values() {
        name += argument.get_value_names().unwrap()[0].as_str();
        let values = argument.get_possible_values();
        let values = Vec::from_iter(values.iter().map(|it| format!("`{}`", it.get_name())));
        if !values.is_empty() {
            meaning += &format!(" [one of: {}]", values.join(", "));
        }
        for default in argument.get_default_values() {
            meaning += &format!(" [default: `{}`]", default.display());
        }
    }
    if let Some(variable) = argument.get_env() {
        meaning += &format!(" [variable: `{}`]", variable.display());
    }
    format!("| `{}` | {} |\n", name.trim_end(), cell(&meaning))
}

/// Keeps Markdown from reading the plain text of the help as markup.
fn escape(help: &str) -> String {
    help.replace('<', "\\<").replace('*', "\\*")
}
