//! `mcp-events trigger`

use mcp_events::Published;
use mcp_events::report::{self, Page};
use mcp_events_server::config::Outline;
use mcp_events_sources as source;
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::ids::random_token;
use mcp_events_util::terminal::{plain, say};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin_client::AdminFlags;

/// Publish a realistic example of an event type
///
/// It is a real event, and wakes every subscriber whose filters it matches. Its id starts with test_.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  mcp-events trigger github.issue.opened
  mcp-events trigger github.workflow_run.completed --set repository=my-org/app --set conclusion=failure")]
pub(crate) struct Trigger {
    /// The event type
    name: String,
    /// Change a field of its data; repeat it for more. Write a.b for a field within a field
    #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// A principal who may see the event [default: its source's audience, or those of the config's tokens]
    #[arg(long, value_name = "PRINCIPAL", allow_hyphen_values = true)]
    audience: Vec<String>,
    /// Print the event and the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: AdminFlags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventType {
    #[serde(flatten)]
    listed: report::EventType,
    source: Option<String>,
    example: Value,
    example_record: Option<Value>,
    audience: Option<Vec<String>>,
}

impl Trigger {
    pub(super) async fn run(self) -> Result {
        let client = self.server.client()?;
        let in_force: Page<EventType> = client.get(&["event-types"], &[]).await?;
        let event_type = find(&in_force.items, &self.name)?;
        if event_type.listed.on_demand && self.set.iter().all(|(path, _)| path != "watch") {
            return Err(Failure::usage(format!(
                "each {} event goes to one watch; give its id with --set watch=ID, from the dashboard's Sources page or an event's data.watch",
                event_type.listed.name
            )));
        }
        let (name, data) = (&event_type.listed.name, self.data(event_type)?);
        let event = json!({
            "name": name,
            "eventId": format!("test_{:.20}", random_token()),
            "data": data,
            "audience": self.audience(event_type)?,
            "record": event_type.example_record,
        });
        let Published {
            event_id,
            duplicate,
            ..
        } = client.post(&["events"], event.to_string()).await?;
        if self.json {
            say(plain(
                &json!({ "eventId": event_id, "duplicate": duplicate, "name": name, "data": data })
                    .to_string(),
            ));
        } else {
            eprintln!("{}", plain(&format!("published {name} {data}")));
            say(event_id);
        }
        Ok(())
    }

    fn data(&self, event_type: &EventType) -> Result<Value> {
        let (mut data, listed) = (event_type.example.clone(), &event_type.listed);
        if let Some(fields) = data.as_object_mut().filter(|_| listed.on_demand) {
            fields.remove("error");
        }
        if let Some(field) = &listed.tenant
            && self.set.iter().all(|(path, _)| path != field)
        {
            if data[field].is_null() {
                data[field] = "example".into();
            }
            eprintln!(
                "{}",
                plain(&format!(
                    "its tenant is {}; choose one with --set {field}=",
                    data[field]
                ))
            );
        }
        for (path, text) in &self.set {
            let field = path.split('.').next().unwrap_or_default();
            let fields = listed.payload_schema["properties"].as_object();
            if let Some(fields) =
                fields.filter(|it| !it.contains_key(field) && !it.contains_key(path))
            {
                let names = Vec::from_iter(fields.keys().map(String::as_str)).join(", ");
                let problem = format!("{} has no field {field:?}; it has {names}", listed.name);
                // An app's own schema need not list all its fields.
                match event_type.source {
                    Some(_) => return Err(Failure::usage(problem)),
                    None => eprintln!("{}", plain(&problem)),
                }
            }
            set(&mut data, &listed.payload_schema, path, text);
            if let Some(scale) = data
                .get_mut(format!("{field}_at_least"))
                .filter(|_| event_type.source.is_some())
            {
                *scale = json!(source::at_least(text));
            }
        }
        Ok(data)
    }

    fn audience(&self, event_type: &EventType) -> Result<Option<Vec<String>>> {
        if !self.audience.is_empty() {
            return Ok(Some(self.audience.clone()));
        }
        let needs_one = event_type.listed.access == "audience" || event_type.listed.on_demand;
        if event_type.audience.is_some() || !needs_one {
            return Ok(event_type.audience.clone());
        }
        let tokens = Outline::load(&self.server.config.path).map_or(Vec::new(), |it| it.tokens);
        if tokens.is_empty() {
            return Err(Failure::usage(format!(
                "{} needs an audience; say who may see it with --audience",
                self.name
            )));
        }
        Ok(Some(
            tokens
                .iter()
                .map(|it| it.caller.principal().to_owned())
                .collect(),
        ))
    }
}

/// Finds an event type by name. For a digest type, returns the event type that the digest summarizes.
fn find<'a>(in_force: &'a [EventType], name: &str) -> Result<&'a EventType> {
    let Some(found) = in_force.iter().find(|it| it.listed.name == name) else {
        let own = in_force.iter().filter(|it| it.listed.digest_of.is_none());
        let names = Vec::from_iter(own.map(|it| it.listed.name.as_str())).join(", ");
        let names = if names.is_empty() { "none" } else { &names };
        return Err(Failure::failed(format!(
            "the server has no event type {name:?}; it has {names}"
        )));
    };
    found
        .listed
        .digest_of
        .as_ref()
        .map_or(Ok(found), |summed| find(in_force, summed))
}

fn set(data: &mut Value, schema: &Value, path: &str, text: &str) {
    if !data.is_object() {
        *data = json!({});
    }
    match path.split_once('.').filter(|_| data.get(path).is_none()) {
        Some((field, rest)) => set(&mut data[field], &schema["properties"][field], rest, text),
        None => data[path] = typed(text, &schema["properties"][path], &data[path]),
    }
}

/// Converts the text of a `--set` to a value. The text is parsed as JSON if it can be, unless the field holds a string.
/// For a list, a single item becomes a list of one.
fn typed(text: &str, schema: &Value, example: &Value) -> Value {
    let allows = |kind: &str| {
        schema["type"] == kind
            || schema["type"]
                .as_array()
                .is_some_and(|any| any.contains(&kind.into()))
    };
    let is_untyped = schema["type"].is_null();
    match text.parse::<Value>() {
        Ok(Value::Null) if allows("null") => Value::Null,
        Ok(list @ Value::Array(_)) if !allows("string") => list,
        _ if allows("array") && !allows("string") => {
            json!([typed(text, &schema["items"], &example[0])])
        }
        _ if allows("string") || (is_untyped && example.is_string() && example != "example") => {
            text.into()
        }
        Ok(json) => json,
        Err(_) => text.into(),
    }
}

fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (field, value) = text
        .split_once('=')
        .filter(|(field, _)| !field.is_empty())
        .ok_or("write FIELD=VALUE")?;
    Ok((field.into(), value.into()))
}
