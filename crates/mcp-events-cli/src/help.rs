//! The overview that `mcp-events --help` prints. clap lists all commands under one heading, so this groups them.

use std::fmt::Write;

use clap::Command;

/// Every command, by the job that it is for. The everyday commands come first.
pub const GROUPS: [(&str, &[&str]); 5] = [
    (
        "Everyday commands",
        &[
            "dev", "init", "source", "serve", "token", "types", "watch", "trigger", "publish",
        ],
    ),
    (
        "Find out what happened",
        &[
            "events",
            "explain",
            "subscriptions",
            "deliveries",
            "refusals",
        ],
    ),
    (
        "Run in production",
        &[
            "plan", "resend", "revoke", "erase", "backup", "reapply", "migrate",
        ],
    ),
    (
        "Test a server or a receiver",
        &["check", "listen", "sign", "verify"],
    ),
    ("Connect other tools", &["channel", "schema", "completions"]),
];

/// Makes the help of `command` list its subcommands in [`GROUPS`].
pub(crate) fn grouped(command: Command) -> Command {
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        _ = writeln!(template, "\n{header}{heading}:{header:#}");
        for subcommand in names.iter().filter_map(|it| command.find_subcommand(it)) {
            let (name, about) = (
                subcommand.get_name(),
                subcommand.get_about().unwrap_or_default(),
            );
            _ = writeln!(template, "  {literal}{name:<13}{literal:#}  {about}");
        }
    }
    _ = write!(
        template,
        "\n{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    command.help_template(template)
}
