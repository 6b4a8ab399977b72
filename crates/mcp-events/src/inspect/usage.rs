//! The list of what each tenant has used.

use super::{Inspector, filters};
use crate::error::OperationError;
use crate::report::{Paging, Usage, UsageFilter, UsagePage};
use crate::store::{UsageQuery, UsageRow};
use crate::time::Day;

/// The most rows on a page that names no limit. A bill must not be cut short by a caller who overlooks `next`, so this is
/// far more than other lists give.
const MAX_ROWS: usize = 100_000;

impl Inspector {
    pub(crate) async fn usage(
        &self,
        filter: &UsageFilter,
        paging: &Paging,
    ) -> Result<UsagePage, OperationError> {
        let limit = paging.limit.map_or(Ok(MAX_ROWS), |_| paging.limit())?;
        let since = day("since", &filter.since)?.unwrap_or(Day(0));
        let until = day("until", &filter.until)?.unwrap_or(Day(i64::MAX));
        if filter.since.is_some() && since > until {
            let (since, until) = (since.date(), until.date());
            return Err(OperationError::Invalid(format!(
                "since is {since}, which is after until, {until}"
            )));
        }
        let query = UsageQuery {
            tenant: filters::tenant(&filter.tenant)?,
            from: first_row(paging)?.max((since, String::new())),
            until,
            limit: limit + 1,
        };
        // As in `save_progress`, a store that takes no writes still answers from what it has.
        drop(
            self.store
                .count_events_through(self.store.latest().await?)
                .await,
        );
        self.save_progress().await;
        let mut rows = self.store.usage(query).await?;
        let next = rows
            .get(limit)
            .map(|it| format!("{}.{}", it.day.0, it.tenant));
        rows.truncate(limit);
        Ok(UsagePage {
            usage: rows.into_iter().map(describe).collect(),
            next,
        })
    }
}

fn day(name: &str, text: &Option<String>) -> Result<Option<Day>, OperationError> {
    let parse = |text: &String| {
        let problem = format!(
            "{name} is {:?}, which is no day; write one like 2026-10-01",
            format!("{text:.64}")
        );
        Day::parse(text).ok_or(OperationError::Invalid(problem))
    };
    text.as_ref().map(parse).transpose()
}

/// Returns the day and the tenant with which a page starts.
fn first_row(paging: &Paging) -> Result<(Day, String), OperationError> {
    let after = paging.after.as_deref().unwrap_or("0.");
    let parts = after.split_once('.').filter(|_| !after.contains('\0'));
    let first = parts.and_then(|(day, tenant)| Some((Day(day.parse().ok()?), tenant.into())));
    first.ok_or_else(super::paging::wrong_after)
}

fn describe(row: UsageRow) -> Usage {
    Usage {
        tenant: Some(row.tenant).filter(|it| !it.is_empty()),
        day: row.day.date(),
        events: row.events.unsigned_abs(),
        deliveries: row.deliveries.unsigned_abs(),
        failures: row.failures.unsigned_abs(),
    }
}
