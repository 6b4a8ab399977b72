//! A compiled event type: one whose definition has been checked, and which can validate arguments and payloads.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use jsonschema::Validator;
use serde_json::{Map, Value, json};

use super::digest::{self, Timing};
use super::rule::{Rule, is_blank};
use super::schema::{self, RoutingHeader};
use super::{Access, Conditions, EventType, Filter, Match, Tenancy, WATCH, items};
use crate::crypto;
use crate::protocol::{Error, Mode, Tenant, json, tenant};

/// A fault in an event type's definition: the part at fault, and the rest of a sentence that starts with that part. An
/// example is `("name", "is used twice")`.
pub(super) type Problem = (&'static str, String);

#[derive(Debug)]
pub(crate) struct CompiledType {
    definition: EventType,
    /// For a digest, the name of the event type that it summarises. A digest shares that type's validators and rules.
    digest_of: Option<String>,
    input: Arc<Validator>,
    payload: Arc<Validator>,
    /// One rule for each declared argument.
    rules: Vec<Arc<Rule>>,
    pub(crate) routing_headers: Vec<RoutingHeader>,
    /// Whether this is a [`placeholder`](Self::placeholder).
    pub(crate) is_placeholder: bool,
}

/// How strictly arguments are validated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Validation {
    /// The arguments come with a request, whose sender can still correct them. All checks apply.
    Request,
    /// The arguments belong to a live subscription, whose owner would not hear of a refusal. So the checks for a blank
    /// required value and for a filter's `accepts` are skipped.
    Granted,
}

impl CompiledType {
    pub(super) fn compile(mut definition: EventType) -> Result<Self, Problem> {
        for (part, schema) in [
            ("input_schema", &mut definition.input_schema),
            ("payload_schema", &mut definition.payload_schema),
        ] {
            *schema = schema::as_object(schema).map_err(|problem| (part, problem))?;
        }
        let EventType {
            name,
            scopes,
            access,
            input_schema,
            payload_schema,
            ..
        } = &definition;
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:/".contains(&byte);
        if !(1..=128).contains(&name.len()) || !name.bytes().all(is_name_byte) {
            return Err((
                "name",
                "must be 1 to 128 letters, digits or . _ - : /, such as comment.created".into(),
            ));
        }
        let is_scope_byte = |byte: u8| byte.is_ascii_graphic() && !br#""\"#.contains(&byte);
        if let Some(scope) = scopes
            .iter()
            .find(|scope| scope.is_empty() || !scope.bytes().all(is_scope_byte))
        {
            return Err((
                "scopes",
                format!("has {scope:?}; write each scope as one word, such as \"tasks:read\""),
            ));
        }
        let input = schema::compile(input_schema).map_err(|problem| ("input_schema", problem))?;
        let payload =
            schema::compile(payload_schema).map_err(|problem| ("payload_schema", problem))?;
        if let Access::Hook { resource } = access {
            if resource.is_empty() {
                return Err((
                    "resource",
                    "must name the payload fields that say what an event is about".into(),
                ));
            }
            if let Some(field) = resource
                .iter()
                .find(|field| !schema::declares(payload_schema, &pointer(field)))
            {
                return Err((
                    "resource",
                    format!("names {field:?}, which is no property of payload_schema"),
                ));
            }
        }
        if let Some(tenancy) = &definition.tenant {
            check_tenancy(tenancy, payload_schema).map_err(|problem| ("tenant", problem))?;
        }
        let routing_headers =
            schema::routing_headers(input_schema).map_err(|problem| ("input_schema", problem))?;
        Ok(Self {
            rules: rules(&definition)?,
            definition,
            digest_of: None,
            input: Arc::new(input),
            payload: Arc::new(payload),
            routing_headers,
            is_placeholder: false,
        })
    }

    /// Compiles the `<name>.digest` event type for this type. Returns `None` if this type has no digest.
    pub(super) fn compile_digest(&self) -> Result<Option<Self>, Problem> {
        if self.definition.digest.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            definition: digest::digest_of(self)?,
            digest_of: Some(self.name.clone()),
            input: self.input.clone(),
            payload: self.payload.clone(),
            rules: self.rules.clone(),
            routing_headers: self.routing_headers.clone(),
            is_placeholder: false,
        }))
    }

    /// Returns a stand-in for the event type of a subscription that the catalog does not allow. It lets the subscription
    /// keep its queue while it is paused. No event is ever matched against it.
    pub(crate) fn placeholder(name: &str) -> Self {
        static NOTHING: LazyLock<Arc<Validator>> = LazyLock::new(|| {
            Arc::new(jsonschema::validator_for(&json!(false)).expect("false is a schema"))
        });
        Self {
            definition: EventType::new(name, Access::Audience),
            digest_of: name.strip_suffix(digest::DIGEST_SUFFIX).map(Into::into),
            input: NOTHING.clone(),
            payload: NOTHING.clone(),
            rules: Vec::new(),
            routing_headers: Vec::new(),
            is_placeholder: true,
        }
    }

    pub(crate) fn is_digest(&self) -> bool {
        self.digest_of.is_some()
    }

    /// Returns the name that this type's events have in the log. For a digest, that is the summarised type's name.
    pub(crate) fn published_name(&self) -> &str {
        self.digest_of.as_ref().unwrap_or(&self.name)
    }

    /// Returns the tenant of an event with this payload. `None` if this type has no tenants, or the payload names none.
    pub(crate) fn tenant_in<'a>(&'a self, payload: &'a Value) -> Option<Cow<'a, str>> {
        self.tenant.as_ref()?.of(payload)
    }

    /// Validates a subscriber's arguments, and turns them into the conditions that an event must satisfy.
    pub(crate) fn conditions(
        &self,
        arguments: &Value,
        validation: Validation,
    ) -> Result<Conditions, Error> {
        let invalid =
            |problem: String| Error::InvalidParams(format!("Invalid arguments: {problem}"));
        if self.is_digest() {
            Timing::of(arguments).map_err(invalid)?;
        }
        let meant = self.filters_in(arguments);
        let given = meant
            .as_object()
            .ok_or_else(|| invalid("they must be an object".into()))?;
        for (argument, value) in given {
            let Some(rule) = self.rule(argument) else {
                let known = schema::properties(&self.input_schema, &self.input_schema);
                let known: Vec<_> = known.into_keys().collect();
                return Err(invalid(format!("{argument:?} is not one of {known:?}")));
            };
            if validation == Validation::Request {
                rule.vet(value).map_err(invalid)?;
            }
        }
        if given.is_empty() && self.input_schema["minProperties"] == 1 {
            let known = schema::properties(&self.input_schema, &self.input_schema);
            return Err(invalid(format!(
                "give some of {:?}",
                Vec::from_iter(known.into_keys())
            )));
        }
        schema::validate(&self.input, &meant).map_err(invalid)?;
        if !json::is_exact(&meant) {
            return Err(invalid(
                "a number is too large to compare exactly; send it as a string".into(),
            ));
        }
        let filters = self
            .rules
            .iter()
            .filter(|it| !self.watched.contains(&it.argument));
        Conditions::new(filters, given).map_err(invalid)
    }

    /// Returns the arguments of each watch that a subscriber's valid arguments ask for.
    pub(crate) fn watches_in(&self, arguments: &Value) -> Vec<Value> {
        if !self.is_on_demand() {
            return Vec::new();
        }
        let (given, mut watches) = (self.filters_in(arguments), vec![json!({})]);
        for (name, value) in self
            .watched
            .iter()
            .filter_map(|name| Some((name, given.get(name)?)))
        {
            let with_each = |watch: Value| {
                items(value).iter().map(move |item| {
                    let mut watch = watch.clone();
                    watch[name] = item.clone();
                    watch
                })
            };
            watches = watches.into_iter().flat_map(with_each).collect();
        }
        watches
    }

    /// Returns only the arguments that choose events. It drops blank optional arguments, and a digest's timing.
    pub(crate) fn filters_in(&self, arguments: &Value) -> Value {
        let Some(given) = arguments.as_object() else {
            return arguments.clone();
        };
        let mut meant = Map::new();
        for (argument, value) in given {
            let is_optional = self.rule(argument).is_some_and(|rule| !rule.is_required);
            let is_time = self.is_digest() && digest::is_time(argument);
            if is_time || (is_optional && is_blank(value)) {
                continue;
            }
            meant.insert(argument.clone(), value.clone());
        }
        meant.into()
    }

    pub(crate) fn takes(&self, argument: &str) -> bool {
        self.rule(argument).is_some()
    }

    /// Whether this type's filter for `argument` requires text, or requires a number, where the filter of `old` did
    /// not.
    pub(super) fn needs_more_of(&self, argument: &str, old: &Self) -> bool {
        let needs = |event_type: &Self| event_type.rule(argument)?.lacks(&Value::Null);
        needs(self).is_some() && needs(self) != needs(old)
    }

    /// Returns an argument's values in the form that its filter compares, with any trimming and case folding applied.
    pub(crate) fn compared(&self, argument: &str, value: &Value) -> Vec<Value> {
        match self.rule(argument) {
            Some(rule) => items(&rule.field.normalized(value)).to_vec(),
            None => items(value).to_vec(),
        }
    }

    /// Returns a hash of the filters, the tenancy, and whether access is by audience. The hash changes whenever the
    /// same arguments might select other events.
    pub(crate) fn rules_hash(&self) -> String {
        let rules = self.rules.iter().map(|rule| {
            json!([
                rule.argument,
                Filter {
                    accepts: None,
                    ..rule.filter.clone()
                }
            ])
        });
        let rules: Value = rules.collect();
        let rules = json!([self.access == Access::Audience, rules]).to_string();
        match &self.tenant {
            Some(Tenancy::Field(field)) => crypto::derived_id(&[&rules, field]),
            Some(Tenancy::Only { tenant }) => crypto::derived_id(&[&rules, "only", tenant]),
            None => crypto::derived_id(&[&rules]),
        }
    }

    fn rule(&self, argument: &str) -> Option<&Arc<Rule>> {
        self.rules.iter().find(|rule| rule.argument == argument)
    }

    pub(crate) fn check_payload(&self, data: &Value) -> Result<(), String> {
        schema::validate(&self.payload, data)
    }

    /// Returns the delivery modes that this type offers. Polling needs replay, because without a cursor a poll could
    /// never return an event.
    pub(crate) fn modes(&self) -> &'static [Mode] {
        if self.is_digest() {
            &[Mode::Webhook]
        } else if self.replay {
            &[Mode::Webhook, Mode::Push, Mode::Poll]
        } else {
            &[Mode::Webhook, Mode::Push]
        }
    }

    /// Returns this type's entry in `events/list`, with only the delivery modes for which `offered` is true.
    pub(crate) fn describe(&self, offered: impl Fn(Mode) -> bool) -> Value {
        let mut input_schema = self.input_schema.clone();
        for rule in &self.rules {
            let accepts = rule.filter.accepts.as_ref();
            if !accepts.is_some_and(|it| schema::add_pattern(&mut input_schema, &rule.argument, it))
            {
                rule.advertise(&mut input_schema);
            }
        }
        json!({
            "name": self.name,
            "description": self.description,
            "delivery": self.modes().iter().filter(|mode| offered(**mode)).collect::<Vec<_>>(),
            "inputSchema": input_schema,
            "payloadSchema": self.payload_schema,
        })
    }
}

impl Deref for CompiledType {
    type Target = EventType;

    fn deref(&self) -> &EventType {
        &self.definition
    }
}

/// Checks that a fixed tenant has a valid name, or that the tenant field is a top-level property of the payload schema.
/// If the schema declares no properties, any top-level field name is accepted.
fn check_tenancy(tenancy: &Tenancy, payload_schema: &Value) -> Result<(), String> {
    let field = match tenancy {
        Tenancy::Field(field) => field.as_str(),
        Tenancy::Only { tenant } if Tenant::new(tenant).is_some() => return Ok(()),
        Tenancy::Only { .. } => return Err(format!("must be {}", tenant::FORM)),
    };
    let declared = schema::properties(payload_schema, payload_schema);
    if field.is_empty() || field.starts_with('/') {
        return Err("must be the name of a top-level payload field, such as \"org_id\"".into());
    }
    if !declared.is_empty() && !declared.contains_key(field) {
        let known: Vec<_> = declared.keys().collect();
        return Err(format!(
            "names {field:?}, which is no property of payload_schema; there are {known:?}"
        ));
    }
    Ok(())
}

/// Builds a rule for each declared argument. An argument or filter that maps to no payload field is an error, so that
/// no filter is silently ignored.
fn rules(definition: &EventType) -> Result<Vec<Arc<Rule>>, Problem> {
    let EventType {
        input_schema,
        payload_schema,
        filters,
        ..
    } = definition;
    let arguments = schema::properties(input_schema, input_schema);
    let fields = filters.iter().flat_map(|(argument, filter)| {
        let fields = [&filter.field].into_iter().chain(&filter.or_fields);
        fields.map(move |field| (argument, filter, field))
    });
    for (argument, filter, field) in fields {
        let problem = if !arguments.contains_key(argument.as_str()) {
            format!("has {argument:?}, which is no argument; add it to input_schema.properties")
        } else if !field.starts_with('/') {
            format!("has the field {field:?}, which is no JSON Pointer; write \"/{field}\"")
        } else if !schema::declares(payload_schema, field) {
            format!("maps {argument:?} to {field:?}, which is no property of payload_schema")
        } else if !filter.comparison.is_on_numbers() {
            continue;
        } else if !schema::allows_number(payload_schema, field) {
            format!(
                "compares {argument:?} as a number with {field:?}, which payload_schema says is none"
            )
        } else if !schema::allows_number(input_schema, &pointer(argument)) {
            format!("compares {argument:?} as a number, and input_schema says that it is none")
        } else {
            continue;
        };
        return Err(("filters", problem));
    }
    let filter_of = |argument: &str| match filters.iter().rfind(|(name, _)| name == argument) {
        Some((_, filter)) => Ok(filter.clone()),
        None if definition.watched.iter().any(|it| it == argument) => {
            Ok(Filter::new(pointer(WATCH), Match::Equals))
        }
        None if schema::declares(payload_schema, &pointer(argument)) => {
            Ok(Filter::new(pointer(argument), Match::Equals))
        }
        None => Err((
            "input_schema",
            format!(
                "has the argument {argument:?}, which maps to no payload field; add it to payload_schema.properties, \
                 or write filters.{argument} = {{ field = \"/some_field\", match = \"equals\" }}"
            ),
        )),
    };
    let mut rules = Vec::new();
    for argument in arguments.into_keys() {
        let is_required = schema::requires(input_schema, argument);
        let rule = Rule::new(argument, filter_of(argument)?, is_required);
        rules.push(Arc::new(rule.map_err(|problem| ("filters", problem))?));
    }
    Ok(rules)
}

fn pointer(field: &str) -> String {
    format!("/{}", field.replace('~', "~0").replace('/', "~1"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Catalog;

    fn catalog() -> Catalog {
        let properties = json!({ "doc": {}, "bot": { "type": "boolean" }, "state": {} });
        let state = Filter::new("/state", Match::Equals).ignore_case(true);
        let definition = EventType::new("t", Access::Authenticated)
            .input_schema(
                json!({ "type": "object", "required": ["doc"], "properties": properties }),
            )
            .payload_schema(json!({ "type": "object", "properties": properties }))
            .filter("bot", Filter::new("/bot", Match::Equals).default(false))
            .filter(
                "state",
                state.accepts(json!({ "enum": ["open", "closed"] })),
            );
        Catalog::new([definition]).unwrap()
    }

    fn holds(arguments: Value, validation: Validation, payload: Value) -> Result<bool, String> {
        let conditions = catalog()
            .get("t")
            .unwrap()
            .conditions(&arguments, validation);
        conditions
            .map(|it| it.hold_for(&payload))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_blank_optional_argument_is_absent_and_a_blank_required_one_widens_nothing() {
        for blank in [json!(null), json!(""), json!([]), json!([""])] {
            let optional = json!({ "doc": 1, "bot": blank, "state": blank });
            for is_bot in [false, true] {
                let payload = json!({ "doc": 1, "bot": is_bot, "state": "open" });
                assert_eq!(
                    holds(optional.clone(), Validation::Request, payload),
                    Ok(!is_bot)
                );
            }
            let (required, payload) = (json!({ "doc": blank }), json!({ "doc": 1, "bot": false }));
            let refusal =
                holds(required.clone(), Validation::Request, payload.clone()).unwrap_err();
            assert!(refusal.contains("\"doc\" is required"), "{refusal}");
            assert_eq!(holds(required, Validation::Granted, payload), Ok(false));
        }
    }

    #[test]
    fn a_value_outside_a_closed_set_is_refused_unless_it_was_granted() {
        let payload = || json!({ "doc": 1, "bot": false, "state": "open" });
        let arguments = || json!({ "doc": 1, "state": ["OPEN", "opened"] });
        let refusal = holds(arguments(), Validation::Request, payload()).unwrap_err();
        assert!(
            refusal.ends_with(r#""opened": the value must be one of "open", "closed""#),
            "{refusal}"
        );
        assert_eq!(holds(arguments(), Validation::Granted, payload()), Ok(true));
    }

    #[test]
    fn a_pattern_is_listed_once_unless_that_would_lose_something() {
        let listed = |argument: &Value, accepts: &Value| {
            let definition = EventType::new("t", Access::Authenticated)
                .input_schema(json!({ "properties": { "a": argument } }))
                .payload_schema(json!({ "properties": { "a": {} } }))
                .filter(
                    "a",
                    Filter::new("/a", Match::Equals).accepts(accepts.clone()),
                );
            let listing = CompiledType::compile(definition)
                .unwrap()
                .describe(|_| true);
            listing["inputSchema"]["properties"]["a"].clone()
        };
        let text = json!({ "type": "string" });
        let pattern = json!({ "pattern": "^x", "examples": ["x1"], "description": "write an id" });
        assert_eq!(
            listed(
                &json!({ "type": ["string", "array"], "description": "An id." }),
                &pattern
            ),
            json!({ "type": ["string", "array"], "description": "An id.", "pattern": "^x", "examples": ["x1"] })
        );
        assert_eq!(listed(&text, &pattern)["description"], "write an id");
        for (argument, accepts) in [
            (&json!({ "type": "string", "pattern": "y$" }), &pattern),
            (&json!({ "type": "array" }), &pattern),
            (&text, &json!({ "pattern": "^x", "type": "string" })),
            (&text, &json!({ "enum": ["x"] })),
        ] {
            assert_eq!(listed(argument, accepts)["anyOf"][0], *accepts);
        }
    }

    #[test]
    fn the_form_that_nodes_share_keeps_filters_whole() {
        let shared = catalog().to_json();
        let read = Catalog::from_json(shared.clone()).unwrap();
        assert_eq!(read.to_json(), shared);
        assert_eq!(
            read.get("t").unwrap().rules_hash(),
            catalog().get("t").unwrap().rules_hash()
        );
    }
}
