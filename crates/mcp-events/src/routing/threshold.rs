//! Filters on numbers, in the form by which they are indexed.
//!
//! Each is turned into "at least so much", in doubles. Rounding keeps the order, so it can only add a candidate.

use serde_json::Value;

use crate::catalog::{Conditions, Field};

/// A numeric field, read so that more of it meets more filters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    field: Field,
    /// Its filters set upper limits, so its numbers count with their signs turned.
    is_downward: bool,
}

/// A number on an axis. It has the order of the doubles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Threshold(i64);

impl Threshold {
    pub(super) const MIN: Self = Self(i64::MIN);
    pub(super) const MAX: Self = Self(i64::MAX);

    /// A double's bits are its sign and then its size.
    fn of(number: f64) -> Self {
        let size = number.abs().to_bits() as i64;
        Self(if number < 0.0 { -size } else { size })
    }
}

impl Axis {
    /// The first filter on a number, with the least that an event must reach to meet it.
    pub(super) fn of(conditions: &Conditions) -> Option<(Self, Threshold)> {
        let (field, comparison, limits) = conditions.limits().next()?;
        let axis = Self {
            field: field.clone(),
            is_downward: comparison.is_upper_limit(),
        };
        let least = axis.thresholds(limits).min()?;
        Some((axis, least))
    }

    /// How far a payload reaches. `None` if it has no number there.
    pub(super) fn reach(&self, payload: &Value) -> Option<Threshold> {
        self.thresholds(&self.field.values(payload)).max()
    }

    fn thresholds(&self, values: &[Value]) -> impl Iterator<Item = Threshold> {
        let sign = if self.is_downward { -1.0 } else { 1.0 };
        let numbers = values.iter().filter_map(Value::as_f64);
        numbers.map(move |number| Threshold::of(sign * number))
    }
}
