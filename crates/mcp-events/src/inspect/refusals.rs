//! The list of refusals, and what each source and each connection has sent.

use super::paging::page;
use super::{Inspector, filters};
use crate::error::OperationError;
use crate::report::{Connection, ConnectionFilter, Page, Paging, Refusal, RefusalFilter};
use crate::store::{ConnectionQuery, RefusalQuery, RefusalRow, SourceRecord};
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
            connection: filter.connection.clone(),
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

    pub(crate) async fn connections(
        &self,
        source: &str,
        filter: &ConnectionFilter,
        paging: &Paging,
    ) -> Result<Page<Connection>, OperationError> {
        let (limit, [before]) = (paging.limit()?, paging.place()?);
        let query = ConnectionQuery {
            source: Some(source.into()),
            tenant: filters::tenant(&filter.tenant)?,
            before,
            limit: limit + 1,
        };
        self.save_progress().await;
        let found = self.store.connections(query).await?;
        let Page { items, next } = page(found, limit, |last| last.key.to_string());
        Ok(Page {
            items: items.into_iter().map(Connection::of).collect(),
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
        connection: row.connection,
        principal: row.principal,
        tenant: row.tenant,
        name: row.name,
    }
}
