//! The programs that a config names: the upstream's, and those that sources poll.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use mcp_events_util::exit::Result;
use mcp_events_util::program::{self, Program};
use url::Url;

use super::document::Document;
use super::file::File;
use super::values::Concealed;

/// The variables that our own commands read secrets from. The programs that we start do not inherit them.
const OURS: [&str; 5] = [
    "MCP_EVENTS_ADMIN_TOKEN",
    "MCP_TOKEN",
    "MCP_URL",
    "WEBHOOK_SECRET",
    "CALLBACK_URL",
];
/// The variables that can open a PostgreSQL store. They are withheld too if the store may be PostgreSQL.
const OF_POSTGRES: [&str; 2] = ["PGPASSWORD", "PGPASSFILE"];

/// Twice the time after which the official TypeScript SDK gives up on a request.
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum UpstreamConfig {
    Url(Url),
    Command { program: Program, timeout: Duration },
}

/// Returns the names of the variables to withhold from a program, given the config at `path`. If that cannot be read,
/// returns only the variables that our own commands use.
pub fn secret_variables(path: &Path) -> Vec<String> {
    let named = Document::read(path).and_then(|document| document.secret_variables());
    named.unwrap_or_else(|_| OURS.map(str::to_owned).into())
}

impl Document {
    pub(super) fn upstream(&self, file: &File) -> Result<Option<UpstreamConfig>> {
        let Some(words) = &file.upstream_command else {
            if !file.upstream_env.is_empty() {
                return Err(self.wrong("upstream_env", "is used only with upstream_command"));
            }
            if file.upstream_timeout.is_some() {
                return Err(self.wrong("upstream_timeout", "is used only with upstream_command"));
            }
            if file.upstream_tools.is_some() && file.upstream.is_none() {
                return Err(self.wrong(
                    "upstream_tools",
                    "is used only with upstream or upstream_command",
                ));
            }
            return Ok(self
                .optional_url("upstream", &file.upstream)?
                .map(UpstreamConfig::Url));
        };
        if file.upstream.is_some() {
            return Err(self.wrong(
                "upstream_command",
                "stands in place of upstream; remove one of them",
            ));
        }
        if file.forward_authorization {
            return Err(self.wrong(
                "forward_authorization",
                "needs an upstream with a URL, since stdio carries no token",
            ));
        }
        let program = self.program(
            "upstream_command",
            words,
            "upstream_env",
            &file.upstream_env,
        )?;
        if file.upstream_tools.is_none() {
            return Err(self.wrong(
                "upstream_command",
                r#"needs upstream_tools, since callers use its tools with its rights; below it, write upstream_tools = [] if it is only polled, the tools to serve as in upstream_tools = ["git_log"], or upstream_tools = "all""#,
            ));
        }
        let timeout = file
            .upstream_timeout
            .as_ref()
            .map_or(UPSTREAM_TIMEOUT, |span| span.0);
        if timeout.is_zero() {
            return Err(self.wrong("upstream_timeout", "must be more than zero"));
        }
        Ok(Some(UpstreamConfig::Command { program, timeout }))
    }

    /// Checks a command in the config, and returns it as a program that runs in the config's folder.
    pub(super) fn program(
        &self,
        key: &str,
        words: &[String],
        env_key: &str,
        env: &BTreeMap<String, Concealed>,
    ) -> Result<Program> {
        let Some(name) = words.first() else {
            return Err(self.wrong(key, r#"is empty; write ["program", "argument"]"#));
        };
        let directory = std::path::absolute(self.path("."))
            .map_err(|error| self.wrong(key, format!("cannot run: {error}")))?;
        let mut given = Vec::new();
        for (name, value) in env {
            given.push((
                name.clone(),
                self.secret(&format!("{env_key}.{name}"), value)?,
            ));
        }
        if (self.is_needed)(key) && !program::exists(name, &directory, &given) {
            let advice = if name.contains(' ') {
                "; write each argument as an item of the list"
            } else {
                ""
            };
            return Err(self.wrong(
                key,
                format!("names the program {name:?}, which is not found or cannot be run{advice}"),
            ));
        }
        Ok(Program::new(
            words.to_vec(),
            directory,
            self.secret_variables()?,
            given,
        ))
    }

    /// Returns the name of every variable that the config reads, and of those that hold our secrets without
    /// being named in it.
    fn secret_variables(&self) -> Result<Vec<String>> {
        let root: toml::Table = self.parse()?;
        let mut names = Vec::from(OURS.map(str::to_owned));
        let store = root.get("store");
        if store.is_some_and(|store| store.as_str().is_none_or(|it| it.starts_with("postgres"))) {
            names.extend(OF_POSTGRES.map(str::to_owned));
        }
        let mut values = Vec::from_iter(root.values());
        while let Some(value) = values.pop() {
            names.extend(
                value
                    .get("env")
                    .and_then(toml::Value::as_str)
                    .map(str::to_owned),
            );
            values.extend(value.as_table().into_iter().flat_map(toml::Table::values));
            values.extend(value.as_array().into_iter().flatten());
        }
        Ok(names)
    }
}
