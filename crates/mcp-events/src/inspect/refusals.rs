//! The list of refusals, and what each source has sent.

use super::paging::page;
use super::{Inspector, filters};
use crate::error::OperationError;
use crate::report::{Page, Paging, Refusal, RefusalFilter};
use crate::store::{RefusalQuery, RefusalRow, SourceRecord};
use crate::time::WallTime;

impl Inspector {
    pub(crate) async fn refusals(
        &self,
        filter: &RefusalFilter,
        paging: &Paging,
    ) -> Result<Page<Refusal>, OperationError> {
        let (limit, [at, id]) = (paging.limit()?, paging.place()?);
        let query = RefusalQuery {
            kind: filter.kind,
            source: filter.source.clone(),
            principal: filter.principal.clone(),
            principal_contains: filters::text("principalContains", &filter.principal_contains)?,
            tenant: filters::tenant(&filter.tenant)?,
            period: filters::period(&filter.since, &filter.until)?,
            before: (WallTime(at), id),
            limit: limit + 1,
        };
        self.save_progress().await;
        let found = self.store.refusals(query).await?;
        let Page { items, next } = page(found, limit, |last| format!("{}.{}", last.at.0, last.id));
        Ok(Page {
            items: items.into_iter().map(describe).collect(),
            next,
        })
    }

    pub(crate) async fn source_records(&self) -> Result<Vec<SourceRecord>, OperationError> {
        self.save_progress().await;
        Ok(self.store.source_records().await?)
    }
}

fn describe(row: RefusalRow) -> Refusal {
    Refusal {
        id: row.id.to_string(),
        at: row.at.rfc3339(),
        first_at: row.first_at.rfc3339(),
        kind: row.kind,
        cause: row.cause,
        count: row.count.unsigned_abs(),
        source: row.source,
        principal: row.principal,
        tenant: row.tenant,
        name: row.name,
    }
}
