//! An event type as its author describes it. Nodes share it as JSON.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::{Tenant, json, tenant};

/// The payload field that has the id of an on-demand event's watch.
pub(crate) const WATCH: &str = "watch";

/// One kind of event that clients can subscribe to.
///
/// ```
/// use mcp_events::{Access, EventType, Filter, Match};
///
/// #[derive(schemars::JsonSchema)]
/// struct Watch { channel: String, ignore_sender: Option<String> }
/// #[derive(schemars::JsonSchema)]
/// struct Message { channel: String, sender: String, text: String }
///
/// let messages = EventType::typed::<Watch, Message>("message.created", Access::Authenticated)
///     .description("Someone posted a message in a channel.")
///     .filter("ignore_sender", Filter::new("/sender", Match::Not));
/// # mcp_events::Catalog::new([messages]).unwrap();
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventType {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) access: Access,
    pub(crate) scopes: Vec<String>,
    pub(crate) replay: bool,
    pub(crate) input_schema: Value,
    pub(crate) payload_schema: Value,
    pub(crate) filters: Vec<(String, Filter)>,
    /// The fields that the digest groups by (see `latest_by`), which may be none. `None` if the type has no digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) digest: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tenant: Option<Tenancy>,
    /// Whether all tenants share the type's events. If this is false and `tenant` is `None`, the type is hidden from
    /// every caller who has a tenant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_shared: bool,
    /// The arguments that say what to watch. They filter nothing. Empty unless the type is on demand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) watched: Vec<String>,
}

/// Which tenant each event of a type belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Tenancy {
    /// Each event belongs to the tenant that this top-level payload field names.
    Field(String),
    /// Every event belongs to this one tenant. The type is hidden from all other callers.
    Only { tenant: String },
}

impl Tenancy {
    pub(crate) fn of<'a>(&'a self, payload: &'a Value) -> Option<Cow<'a, str>> {
        match self {
            Self::Field(field) => tenant::named_by(payload.get(field)?),
            Self::Only { tenant } => Some(tenant.into()),
        }
    }

    /// Like [`of`](Self::of), for a payload that is still JSON text. Only the tenant's field is parsed, because the
    /// payload of a rejected event may not parse as a whole.
    pub(crate) fn of_text(&self, payload: &str) -> Option<Tenant> {
        match self {
            Self::Field(field) => Tenant::new(&tenant::named_by(&json::member(payload, field)?)?),
            Self::Only { tenant } => Tenant::new(tenant),
        }
    }
}

impl EventType {
    /// Creates an event type that takes no arguments and whose payload is any object. The name is 1 to 128 characters
    /// from `A-Z a-z 0-9 . _ - : /`.
    pub fn new(name: impl Into<String>, access: Access) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            access,
            scopes: Vec::new(),
            replay: true,
            input_schema: json!({ "type": "object", "additionalProperties": false }),
            payload_schema: json!({ "type": "object" }),
            filters: Vec::new(),
            digest: None,
            tenant: None,
            is_shared: false,
            watched: Vec::new(),
        }
    }

    /// Creates an event type whose input and payload schemas are derived from two Rust types.
    pub fn typed<Arguments: JsonSchema, Payload: JsonSchema>(
        name: impl Into<String>,
        access: Access,
    ) -> Self {
        let settings = schemars::generate::SchemaSettings::draft2020_12()
            .with(|it| it.inline_subschemas = true);
        let mut input = settings
            .clone()
            .into_generator()
            .into_root_schema_for::<Arguments>()
            .to_value();
        // An `Option` means that the argument may be left out, so remove `null` from its type. If the schema allows
        // null, models send null.
        for property in input["properties"]
            .as_object_mut()
            .into_iter()
            .flat_map(|it| it.values_mut())
        {
            if let Some([kind, null]) = property
                .get("type")
                .and_then(Value::as_array)
                .map(Vec::as_slice)
                && null == "null"
            {
                property["type"] = kind.clone();
            }
        }
        if input["properties"].is_null() {
            input["properties"] = json!({});
        }
        let payload = settings
            .for_serialize()
            .into_generator()
            .into_root_schema_for::<Payload>()
            .to_value();
        Self::new(name, access)
            .input_schema(input)
            .payload_schema(payload)
    }

    /// Sets the description, which a model reads when it chooses an event type.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self {
            description: description.into(),
            ..self
        }
    }

    /// Sets the JSON Schema of a subscription's arguments. Each of the schema's `properties` is a filter.
    pub fn input_schema(self, input_schema: Value) -> Self {
        Self {
            input_schema,
            ..self
        }
    }

    /// Sets the JSON Schema of an event's `data`.
    pub fn payload_schema(self, payload_schema: Value) -> Self {
        Self {
            payload_schema,
            ..self
        }
    }

    /// Sets the scopes that a caller needs, all of them, to see that this event type exists.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            scopes: scopes.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Names the top-level payload field that holds each event's tenant, such as `org_id`. Only callers of that
    /// [tenant](crate::Caller::with_tenant) see the event. An event without the field is refused.
    pub fn tenant(self, field: impl Into<String>) -> Self {
        Self {
            tenant: Some(Tenancy::Field(field.into())),
            is_shared: false,
            ..self
        }
    }

    /// Gives the event type and all its events to this one tenant. The type is hidden from all other callers.
    pub fn only_tenant(self, tenant: impl Into<String>) -> Self {
        Self {
            tenant: Some(Tenancy::Only {
                tenant: tenant.into(),
            }),
            is_shared: false,
            ..self
        }
    }

    /// Shares this type's events among all tenants. Once callers have tenants, each event type needs one of `shared`,
    /// [`tenant`](Self::tenant) and [`only_tenant`](Self::only_tenant).
    pub fn shared(self) -> Self {
        Self {
            tenant: None,
            is_shared: true,
            ..self
        }
    }

    /// Sets whether clients get cursors to catch up from. Replay is on by default, and polling needs it.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Sets how an argument filters events. By default, the payload field of the same name must equal the argument.
    pub fn filter(mut self, argument: impl Into<String>, filter: Filter) -> Self {
        self.filters.push((argument.into(), filter));
        self
    }

    /// Sets whether a second event type, `<name>.digest`, is offered. A digest sends many of these events in one
    /// webhook, as often as its subscriber asks. Off by default.
    pub fn digest(self, digest: bool) -> Self {
        Self {
            digest: digest.then(|| self.digest.unwrap_or_default()),
            ..self
        }
    }

    /// Turns the [`digest`](Self::digest) on, and has it list only the latest event for each value of
    /// these top-level payload fields.
    pub fn latest_by(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            digest: Some(fields.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Makes the type's events on demand: the [`Watcher`](crate::Watcher) makes them for each subscriber, from these
    /// arguments. `arguments` is the JSON Schema of an object, and is merged into the input schema, so set that and the
    /// payload schema first. If one argument is a list, there is a watch for each item.
    ///
    /// Each event is for its own subscriber alone, and has the id of its watch as `data.watch`.
    pub fn on_demand(mut self, mut arguments: Value) -> Self {
        let own = arguments["properties"].as_object().into_iter().flatten();
        self.watched = own.map(|(name, _)| name.clone()).collect();
        for (name, schema) in self.input_schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
        {
            arguments["properties"][name] = schema.clone();
        }
        for (keyword, value) in arguments.as_object().into_iter().flatten() {
            self.input_schema[keyword] = value.clone();
        }
        self.payload_schema["properties"][WATCH] = json!({ "type": "string" });
        let description = "If present, the event only says that the watch keeps failing.";
        self.payload_schema["properties"]["error"] =
            json!({ "type": "string", "description": description });
        self
    }

    pub(crate) fn is_on_demand(&self) -> bool {
        !self.watched.is_empty()
    }

    pub(crate) fn tenant_field(&self) -> Option<&String> {
        match self.tenant.as_ref()? {
            Tenancy::Field(field) => Some(field),
            Tenancy::Only { .. } => None,
        }
    }

    pub(crate) fn latest_by_fields(&self) -> &[String] {
        self.digest.as_deref().unwrap_or_default()
    }
}

/// Who may see the events of a type. An event's own `audience` narrows each of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Access {
    /// Any signed-in caller.
    Authenticated,
    /// Only the principals that each event names.
    Audience,
    /// Whoever the [`Authorizer`](crate::Authorizer) allows.
    Hook {
        /// The top-level payload fields that say what an event is about.
        resource: Vec<String>,
    },
}

/// How one argument is compared with the payload.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// A JSON Pointer into the event's `data`.
    pub(super) field: String,
    /// Further JSON Pointers. All the fields are compared as if they were one list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) or_fields: Vec<String>,
    /// How the argument is compared with the field.
    #[serde(rename = "match", default)]
    pub(super) comparison: Match,
    /// The value to use when the subscriber leaves the argument out. A `default` in the input schema has no such
    /// effect.
    pub(super) default: Option<Value>,
    /// Compares text without case, in any script.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) ignore_case: bool,
    /// Texts that do not count at the start or end of the argument or the field, such as `@`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) trim: Vec<String>,
    /// A JSON Schema that each value of a new subscription's argument must fit, such as an `enum`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = "object"))]
    pub(super) accepts: Option<Value>,
}

impl Filter {
    /// Creates a filter that compares an argument with `field`, which is a JSON Pointer into the event's `data`.
    pub fn new(field: impl Into<String>, comparison: Match) -> Self {
        Self {
            field: field.into(),
            or_fields: Vec::new(),
            comparison,
            default: None,
            ignore_case: false,
            trim: Vec::new(),
            accepts: None,
        }
    }

    /// Sets further fields, such as a body beside a title. All the fields are compared as if they were one list.
    pub fn or_fields(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            or_fields: fields.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Sets the value to use when the argument is absent.
    pub fn default(self, value: impl Into<Value>) -> Self {
        Self {
            default: Some(value.into()),
            ..self
        }
    }

    /// Sets whether text is compared without regard to case, in any script.
    pub fn ignore_case(self, ignore_case: bool) -> Self {
        Self {
            ignore_case,
            ..self
        }
    }

    /// Sets texts to strip from the start and end of both the argument and the field, such as the `@` of a login.
    pub fn trim(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            trim: texts.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Sets a JSON Schema that each value of the argument must fit, such as an `enum`. If the schema has a
    /// `description`, a refusal quotes it. Unlike a change to the input schema, a change to this schema ends no live
    /// subscription.
    pub fn accepts(self, schema: Value) -> Self {
        Self {
            accepts: Some(schema),
            ..self
        }
    }
}

/// A comparison. An array argument means any of its items, and an array field matches when one item does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Match {
    /// The field equals the argument.
    #[default]
    Equals,
    /// The field does not equal the argument, or is missing.
    Not,
    /// The field is a string that starts with the argument.
    Prefix,
    /// The field is a string that contains the argument.
    Contains,
    /// The field does not contain the argument, or is missing.
    NotContains,
    /// The field is a string that has the argument as whole words. Spacing and the style of quotes do not count.
    Word,
    /// The field is a string that mentions the argument, as `@login`.
    Mention,
    /// The argument is a boolean that says whether the field has a value. Null, `""` and `[]` are none.
    Exists,
    /// The field is a number over the argument.
    Gt,
    /// The field is a number, and at least the argument.
    Gte,
    /// The field is a number under the argument.
    Lt,
    /// The field is a number, and at most the argument.
    Lte,
}

impl Match {
    pub(super) fn is_on_numbers(self) -> bool {
        matches!(self, Self::Gt | Self::Gte | Self::Lt | Self::Lte)
    }

    pub(crate) fn is_upper_limit(self) -> bool {
        matches!(self, Self::Lt | Self::Lte)
    }
}
