//! A realistic event of each of a source's types, made by its mapping from a body in `examples/`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::mapping::TENANT;
use super::{Item, Provider, Source};

/// One layer of a file in `examples/`. An event type's example body is made by merging, in order, all the layers that
/// apply to that type.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layer {
    /// The event types that the layer applies to. The default is all.
    types: Option<Vec<String>>,
    body: Value,
}

/// A realistic event, for trying a subscription out.
pub struct Example {
    /// The name of the event's type.
    pub event_type: String,
    /// The event's payload.
    pub data: Value,
    /// The body that the event was made from.
    pub record: Value,
}

impl Source {
    /// Returns one example of each of the source's event types.
    pub fn examples(&self) -> Vec<Example> {
        let layers: Vec<Layer> =
            serde_json::from_str(layers(self.provider)).expect("the examples are well formed");
        let mut examples = Vec::new();
        for mapping in &self.mappings {
            let mut record = Value::Null;
            for Layer { types, body } in &layers {
                if types
                    .as_ref()
                    .is_none_or(|types| types.contains(&mapping.name))
                {
                    merge(&mut record, body);
                }
            }
            let item = Item {
                id: Some("42".into()),
                kind: "example".into(),
                ..Item::new(self.provider, RawValue::NULL, record.clone())
            };
            let mut data = mapping.example(&item);
            if self.has_connections() {
                data[TENANT] = "example".into();
            }
            examples.push(Example {
                event_type: self.event_type(mapping),
                data,
                record,
            });
        }
        examples
    }
}

fn layers(provider: Provider) -> &'static str {
    match provider {
        Provider::Github => include_str!("examples/github.json"),
        Provider::Gitlab => include_str!("examples/gitlab.json"),
        Provider::Slack => include_str!("examples/slack.json"),
        Provider::Stripe => include_str!("examples/stripe.json"),
        Provider::Linear => include_str!("examples/linear.json"),
        Provider::Sentry => include_str!("examples/sentry.json"),
        Provider::Pagerduty => include_str!("examples/pagerduty.json"),
        Provider::Alertmanager => include_str!("examples/alertmanager.json"),
        Provider::Feed | Provider::Web => include_str!("examples/feed.json"),
        Provider::StandardWebhooks
        | Provider::Token
        | Provider::Hmac
        | Provider::Poll
        | Provider::Clock => {
            include_str!("examples/plain.json")
        }
    }
}

fn merge(base: &mut Value, layer: &Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (name, value) in layer {
                merge(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, layer) => base.clone_from(layer),
    }
}
