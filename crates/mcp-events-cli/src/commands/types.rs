//! `mcp-events types`

use console::style;
use mcp_events::report::EventType;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::glob;
use mcp_events_util::terminal::{plain, say};
use serde_json::{Value, json};

use crate::config_path::ConfigPath;

/// List the config's event types, with their arguments
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  mcp-events types\n  mcp-events types 'github.issue.*'")]
pub(crate) struct Types {
    /// Only the types with this name, or beneath it. A * stands for any text
    pattern: Option<String>,
    /// Print the types as JSON, with their schemas
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigPath,
}

impl Types {
    pub(super) fn run(self) -> Result {
        let mut types = self.config.catalog()?.event_types();
        if let Some(pattern) = &self.pattern {
            let beneath = format!("{pattern}.*");
            types
                .retain(|it| glob::matches(pattern, &it.name) || glob::matches(&beneath, &it.name));
            if types.is_empty() {
                return Err(Failure::failed(format!(
                    "no event type matches {pattern:?}; leave the pattern out to list them all"
                )));
            }
        }
        if self.json {
            say(json!({ "items": types }));
        } else {
            types.iter().for_each(show);
        }
        Ok(())
    }
}

fn show(event_type: &EventType) {
    say(style(&event_type.name).bold());
    if !event_type.description.is_empty() {
        say(format_args!("  {}", plain(&event_type.description)));
    }
    let schema = &event_type.input_schema;
    for (name, argument) in schema["properties"].as_object().into_iter().flatten() {
        let mut notes = vec![kind(argument)];
        if schema["required"]
            .as_array()
            .is_some_and(|it| it.contains(&json!(name)))
        {
            notes.push("required".into());
        }
        notes.extend(argument.get("default").map(|it| format!("default {it}")));
        let description = argument["description"].as_str().unwrap_or_default();
        let line = format!("    {name} ({})  {description}", notes.join("; "));
        say(plain(line.trim_end()));
    }
    say("");
}

/// Says in a few words which values a schema takes.
fn kind(schema: &Value) -> String {
    let any_of = |list: &Value, describe: fn(&Value) -> String| {
        Some(Vec::from_iter(list.as_array()?.iter().map(describe)).join(" or "))
    };
    let word = |word: &Value| match word.as_str() {
        Some("array") => "list".into(),
        word => word.unwrap_or("any").into(),
    };
    any_of(&schema["enum"], Value::to_string)
        .or_else(|| any_of(&schema["anyOf"], kind))
        .or_else(|| any_of(&schema["type"], word))
        .unwrap_or_else(|| word(&schema["type"]))
}
