//! Paging through a list. The `after` token holds the numbers that the list is sorted by, joined with dots.

use std::str::FromStr;

use crate::error::OperationError;
use crate::report::{Page, Paging};

const DEFAULT_LIMIT: usize = 50;
pub(super) const MAX_LIMIT: usize = 1000;

impl Paging {
    pub(super) fn limit(&self) -> Result<usize, OperationError> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(OperationError::Invalid(format!(
                "limit must be from 1 to {MAX_LIMIT}"
            ))),
        }
    }

    pub(super) fn place<const N: usize>(&self) -> Result<[i64; N], OperationError> {
        let Some(after) = &self.after else {
            return Ok([i64::MAX; N]);
        };
        let numbers = after
            .split('.')
            .map(i64::from_str)
            .collect::<Result<Vec<_>, _>>()
            .ok();
        let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
        numbers.ok_or_else(wrong_after)
    }
}

pub(super) fn wrong_after() -> OperationError {
    OperationError::Invalid("after must be the next of an earlier page of this list".into())
}

/// Cuts `items` to one page. Pass one more item than `limit` if the list goes on. `place` then makes the `next` token
/// from the page's last item.
pub(super) fn page<T>(
    mut items: Vec<T>,
    limit: usize,
    place: impl FnOnce(&T) -> String,
) -> Page<T> {
    let next = (items.len() > limit).then(|| place(&items[limit - 1]));
    items.truncate(limit);
    Page { items, next }
}
