//! The `id` column of the log, which for an event of a tenant is `id@tenant`.
//!
//! The log's key is that column and the type, so one id in two tenants is two events. No id has an `@` of its
//! own, and `A` is the character after it, so one range of the key holds an id in every tenant.

use std::borrow::Cow;

pub(super) fn joined<'a>(id: &'a str, tenant: Option<&str>) -> Cow<'a, str> {
    match tenant {
        Some(tenant) => format!("{id}@{tenant}").into(),
        None => id.into(),
    }
}

/// The id and the tenant.
pub(super) fn split(mut column: String) -> (String, Option<String>) {
    let Some(at) = column.find('@') else {
        return (column, None);
    };
    let tenant = column[at + 1..].to_owned();
    column.truncate(at);
    (column, Some(tenant))
}

/// SQL for both stores: the column has this id, in any tenant or none.
pub(super) fn is(column: &str, id: &str) -> String {
    format!("({column} = {id} OR {column} > {id} || '@' AND {column} < {id} || 'A')")
}

/// SQL for both stores: the position of the event with this id that concerns the subscription `s`. That is
/// the one of its own tenant if there is one, else one of no tenant, and else another tenant's.
pub(super) fn concerning_subscription(events: &str, id: &str) -> String {
    let choices = [
        format!("e.id = {id} || '@' || s.tenant"),
        format!("e.id = {id}"),
        format!("e.id > {id} || '@' AND e.id < {id} || 'A'"),
    ]
    .map(|chosen| {
        format!(
            "(SELECT position FROM {events} e WHERE {chosen} AND s.name IN (e.name, e.name || '.digest')
              ORDER BY e.id DESC, e.name DESC LIMIT 1)"
        )
    });
    format!("coalesce({})", choices.join(", "))
}
