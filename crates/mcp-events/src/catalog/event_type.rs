//! An event type as its author describes it. Nodes share it as JSON.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::{Tenant, json, tenant};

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
    /// The `latest_by` of its digest, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) digest: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tenant: Option<Tenancy>,
    /// Whether it is said to be every tenant's. With neither this nor `tenant`, no tenant's caller is listed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_shared: bool,
}

/// Which tenant each event of a type belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Tenancy {
    /// The one that this top-level payload field names.
    Field(String),
    /// Always the same. Other tenants are not listed the type.
    Only { tenant: String },
}

impl Tenancy {
    pub(crate) fn of<'a>(&'a self, payload: &'a Value) -> Option<Cow<'a, str>> {
        match self {
            Self::Field(field) => tenant::named_by(payload.get(field)?),
            Self::Only { tenant } => Some(tenant.into()),
        }
    }

    /// The same for a payload's JSON. A rejected event's may not parse as a whole, so only one member is read.
    pub(crate) fn of_text(&self, payload: &str) -> Option<Tenant> {
        match self {
            Self::Field(field) => Tenant::new(&tenant::named_by(&json::member(payload, field)?)?),
            Self::Only { tenant } => Tenant::new(tenant),
        }
    }
}

impl EventType {
    /// An event type that takes no arguments and whose payload is any object.
    /// The name is 1 to 128 of `A-Z a-z 0-9 . _ - : /`.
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
        }
    }

    /// An event type whose schemas come from two Rust types.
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
        // An `Option` means that the argument may be left out. Offered a null, models send one.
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

    /// What the event means, written for a model to choose from.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self {
            description: description.into(),
            ..self
        }
    }

    /// The JSON Schema of a subscription's arguments. Each of its `properties` is a filter.
    pub fn input_schema(self, input_schema: Value) -> Self {
        Self {
            input_schema,
            ..self
        }
    }

    /// The JSON Schema of an event's `data`.
    pub fn payload_schema(self, payload_schema: Value) -> Self {
        Self {
            payload_schema,
            ..self
        }
    }

    /// The scopes that a caller needs, all of them, to see that this event type exists.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            scopes: scopes.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Names the top-level payload field that says whose each event is, such as `org_id`. Only callers of
    /// that [tenant](crate::Caller::with_tenant) see the event, and one without the field is refused.
    pub fn tenant(self, field: impl Into<String>) -> Self {
        Self {
            tenant: Some(Tenancy::Field(field.into())),
            is_shared: false,
            ..self
        }
    }

    /// Gives the event type and all its events to this one tenant. No other caller is listed it.
    pub fn only_tenant(self, tenant: impl Into<String>) -> Self {
        Self {
            tenant: Some(Tenancy::Only {
                tenant: tenant.into(),
            }),
            is_shared: false,
            ..self
        }
    }

    /// Shares its events among all tenants. Once callers have tenants, each event type needs this,
    /// [`tenant`](Self::tenant) or [`only_tenant`](Self::only_tenant).
    pub fn shared(self) -> Self {
        Self {
            tenant: None,
            is_shared: true,
            ..self
        }
    }

    /// Whether clients get cursors to catch up from. On by default; polling needs it.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Says how an argument filters. Without this, it must equal the payload field of its name.
    pub fn filter(mut self, argument: impl Into<String>, filter: Filter) -> Self {
        self.filters.push((argument.into(), filter));
        self
    }

    /// Whether a second type, `<name>.digest`, is listed. It sends many of these events in one webhook,
    /// as often as its subscriber says. Off by default.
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
    /// How the argument is compared with the field.
    #[serde(rename = "match", default)]
    pub(super) comparison: Match,
    /// Used when the argument is absent.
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
    /// `field` is a JSON Pointer into the event's `data`.
    pub fn new(field: impl Into<String>, comparison: Match) -> Self {
        Self {
            field: field.into(),
            comparison,
            default: None,
            ignore_case: false,
            trim: Vec::new(),
            accepts: None,
        }
    }

    /// The value to use when the argument is absent.
    pub fn default(self, value: impl Into<Value>) -> Self {
        Self {
            default: Some(value.into()),
            ..self
        }
    }

    /// Whether text is compared without case, in any script.
    pub fn ignore_case(self, ignore_case: bool) -> Self {
        Self {
            ignore_case,
            ..self
        }
    }

    /// Texts that do not count at the start or end of the argument or the field, such as the `@` of a login.
    pub fn trim(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            trim: texts.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// A JSON Schema that each value of the argument must fit, such as an `enum`. Its `description`, if it
    /// has one, is what a refusal says. Unlike a change to the input schema, it ends no live subscription.
    pub fn accepts(self, schema: Value) -> Self {
        Self {
            accepts: Some(schema),
            ..self
        }
    }
}

/// A comparison. An array argument means any of its items, and an array field matches when one item does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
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
