//! A realistic event of each of a source's types, made by its mapping from a body in `examples/`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Item, Provider, Source};

/// An example body is all the layers of its file that apply to it, each merged over the last.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layer {
    /// The default is all.
    types: Option<Vec<String>>,
    body: Value,
}

/// A realistic event, for trying a subscription out.
pub struct Example {
    /// The name of its type.
    pub event_type: String,
    /// Its payload.
    pub data: Value,
    /// The body that it was made from.
    pub record: Value,
}

impl Source {
    /// One example of each of its event types.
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
            examples.push(Example {
                event_type: self.event_type(mapping),
                data: mapping.example(&item),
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
        Provider::Feed => include_str!("examples/feed.json"),
        Provider::StandardWebhooks | Provider::Token | Provider::Hmac | Provider::Poll => {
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
