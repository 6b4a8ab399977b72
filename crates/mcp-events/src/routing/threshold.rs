//! Filters on numbers, in the form by which they are indexed.
//!
//! Each filter is turned into a lower bound, "at least x", where x is an `f64`. Rounding to `f64` preserves order, so
//! it can add a candidate but never lose a match.

use serde_json::Value;

use crate::catalog::{Conditions, Field};

/// A numeric field with a direction, chosen so that a higher value on the axis meets more filters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    field: Field,
    /// Whether the filters are upper limits. If so, numbers are negated, which turns the filters into lower bounds.
    is_downward: bool,
}

/// A number on an axis, encoded as an integer that sorts in the same order as the `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Threshold(i64);

impl Threshold {
    pub(super) const MIN: Self = Self(i64::MIN);
    pub(super) const MAX: Self = Self(i64::MAX);

    /// Encodes a number. An `f64`'s bits are a sign and then a magnitude, and magnitudes sort as integers do.
    fn of(number: f64) -> Self {
        let size = number.abs().to_bits() as i64;
        Self(if number < 0.0 { -size } else { size })
    }
}

impl Axis {
    /// Returns the axis of the first numeric filter, and the lowest value on it with which an event could match.
    pub(super) fn of(conditions: &Conditions) -> Option<(Self, Threshold)> {
        let (field, comparison, limits) = conditions.limits().next()?;
        let axis = Self {
            field: field.clone(),
            is_downward: comparison.is_upper_limit(),
        };
        let least = axis.thresholds(limits).min()?;
        Some((axis, least))
    }

    /// Returns the payload's highest value on this axis, or `None` if the field holds no number.
    pub(super) fn reach(&self, payload: &Value) -> Option<Threshold> {
        self.thresholds(&self.field.values(payload)).max()
    }

    fn thresholds(&self, values: &[Value]) -> impl Iterator<Item = Threshold> {
        let sign = if self.is_downward { -1.0 } else { 1.0 };
        let numbers = values.iter().filter_map(Value::as_f64);
        numbers.map(move |number| Threshold::of(sign * number))
    }
}
