//! Whether a payload satisfies a subscription's arguments.

use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};

use super::change::could_hold;
use super::field::Field;
use super::rule::Rule;
use super::{Filter, Match, WATCH};

/// The most items in an array argument. Each item can cost one comparison for every event.
const MAX_ITEMS: usize = 100;

/// The rule that keeps an on-demand type's events to their own watches. It is always the first condition.
static OWN_WATCH: LazyLock<Arc<Rule>> = LazyLock::new(|| {
    let rule = Rule::new(WATCH, Filter::new(format!("/{WATCH}"), Match::Equals), true);
    Arc::new(rule.expect("the filter has no schema and no default"))
});

/// A subscription's arguments, each paired with its rule. A payload must satisfy all of them. The default value has no
/// conditions, and so matches every payload.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conditions(Box<[Condition]>);

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    rule: Arc<Rule>,
    /// The argument's value, already normalised by the rule's field.
    wanted: Value,
}

impl Condition {
    /// Whether this is the condition that an event is of the subscriber's own watch, which is no argument.
    pub(crate) fn is_of_watch(&self) -> bool {
        Arc::ptr_eq(&self.rule, &OWN_WATCH)
    }

    pub(crate) fn argument(&self) -> &str {
        &self.rule.argument
    }

    /// Says why a payload fails this condition, as the rest of a sentence that starts with the argument.
    pub(crate) fn reason(&self, payload: &Value) -> String {
        let Self { rule, wanted } = self;
        let relation = match rule.filter.comparison {
            Match::Equals => "to be",
            Match::Not => "not to be",
            Match::Prefix => "to start with",
            Match::Contains => "to contain",
            Match::NotContains => "not to contain",
            Match::Word => "to have the words",
            Match::Mention => "to mention",
            Match::Exists => "to have a value:",
            Match::Gt => "to be over",
            Match::Gte => "to be at least",
            Match::Lt => "to be under",
            Match::Lte => "to be at most",
        };
        let pointer = rule.field.pointers.join(" or ");
        let found = match Vec::from_iter(rule.field.found(payload))[..] {
            [] => None,
            [one] => Some(one.clone()),
            ref several => Some(several.iter().copied().cloned().collect()),
        };
        let found = match &found {
            None => "missing".into(),
            Some(found)
                if rule.filter.comparison.is_on_numbers()
                    && !items(found).iter().any(Value::is_number) =>
            {
                format!("{:.200}, which is not a number", found.to_string())
            }
            Some(found) => format!("{:.200}", found.to_string()),
        };
        let any = if wanted.is_array() { "one of " } else { "" };
        let case = if rule.field.ignores_case {
            " in any case"
        } else {
            ""
        };
        let wanted = wanted.to_string();
        format!("needs {pointer} {relation} {any}{wanted:.200}{case}, and it is {found}")
    }
}

impl Conditions {
    pub(super) fn new<'a>(
        rules: impl Iterator<Item = &'a Arc<Rule>>,
        arguments: &Map<String, Value>,
    ) -> Result<Self, String> {
        let mut conditions = Vec::new();
        for rule in rules {
            let argument = &rule.argument;
            let Some(value) = arguments.get(argument).or(rule.filter.default.as_ref()) else {
                continue;
            };
            if items(value).len() > MAX_ITEMS {
                return Err(format!("{argument:?} has more than {MAX_ITEMS} items"));
            }
            if let Some(kind) = rule.lacks(value) {
                return Err(format!("{argument:?} must be {kind}"));
            }
            conditions.push(Condition {
                rule: rule.clone(),
                wanted: rule.field.normalized(value),
            });
        }
        Ok(Self(conditions.into()))
    }

    /// Adds the condition that an event is of one of these watches.
    pub(crate) fn of_watches(self, ids: impl Iterator<Item = String>) -> Self {
        let own = Condition {
            rule: OWN_WATCH.clone(),
            wanted: ids.collect(),
        };
        Self([own].into_iter().chain(self.0).collect())
    }

    pub(crate) fn hold_for(&self, payload: &Value) -> bool {
        self.failing(payload).next().is_none()
    }

    /// Returns the conditions that every matching event meets. A watch's report of an error need not pass the filters.
    fn certain(&self) -> &[Condition] {
        match self.0.first() {
            Some(first) if first.is_of_watch() => &self.0[..1],
            _ => &self.0,
        }
    }

    /// Whether each argument still has a value that its field could hold under this payload schema.
    pub(crate) fn make_sense_for(&self, payload_schema: &Value) -> bool {
        self.0.iter().all(|Condition { rule, wanted }| {
            let is_exact = rule.filter.comparison == Match::Equals && rule.field.is_exact();
            let (pointers, wanted) = (&rule.field.pointers, items(wanted));
            let fits = |value| {
                pointers
                    .iter()
                    .any(|it| could_hold(payload_schema, it, value, is_exact))
            };
            rule.filter.comparison == Match::Exists || wanted.is_empty() || wanted.iter().any(fits)
        })
    }

    /// Returns the conditions that a payload does not satisfy.
    pub(crate) fn failing(&self, payload: &Value) -> impl Iterator<Item = &Condition> {
        let certain = self.certain();
        let is_error = certain.len() < self.0.len() && payload["error"].is_string();
        let conditions = if is_error { certain } else { &self.0 };
        conditions
            .iter()
            .filter(|it| !it.rule.holds(&it.wanted, payload))
    }

    /// Returns the field and the accepted values of each `equals` or `mention` condition.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&Field, &[Value])> {
        self.comparing(&[Match::Equals, Match::Mention])
    }

    /// Returns the field and the accepted texts of each `prefix`, `contains` or `word` condition.
    pub(crate) fn substrings(&self) -> impl Iterator<Item = (&Field, &[Value])> {
        self.comparing(&[Match::Prefix, Match::Contains, Match::Word])
    }

    /// Returns the field, the comparison and the thresholds of each numeric condition. Meeting one threshold is enough.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&Field, Match, &[Value])> {
        let conditions = self.certain().iter();
        let on_numbers = conditions.filter(|it| it.rule.filter.comparison.is_on_numbers());
        on_numbers.map(|it| (&it.rule.field, it.rule.filter.comparison, items(&it.wanted)))
    }

    /// Estimates the worst likely cost of testing these conditions on an event of this size. The unit is one comparison
    /// of two short values.
    pub(crate) fn cost(&self, event_bytes: usize) -> usize {
        /// How many bytes a substring search reads in the time of one comparison.
        const SEARCHED: usize = 64;
        /// How many bytes of event to assume per list item. A large event may hold a long list, whose every item is
        /// compared.
        const LISTED: usize = 4096;
        let cost = |Condition { rule, wanted }: &Condition| {
            let bytes_each = match rule.filter.comparison {
                Match::Contains | Match::NotContains | Match::Word | Match::Mention => SEARCHED,
                _ => LISTED,
            };
            // What normalising the field's text costs, counted in items.
            let preparation = match rule.filter.comparison {
                Match::Word => 50,
                _ if rule.field.is_exact() => 0,
                _ => 3,
            };
            let passes = items(wanted).len() + preparation;
            passes * (1 + event_bytes / bytes_each)
        };
        1 + self.0.iter().map(cost).sum::<usize>()
    }

    fn comparing(&self, comparisons: &'static [Match]) -> impl Iterator<Item = (&Field, &[Value])> {
        let conditions = self
            .certain()
            .iter()
            .filter(|it| comparisons.contains(&it.rule.filter.comparison));
        conditions.map(|it| (&it.rule.field, items(&it.wanted)))
    }
}

/// Returns an array's items. Any other value is returned as a slice of one item.
pub(crate) fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}
