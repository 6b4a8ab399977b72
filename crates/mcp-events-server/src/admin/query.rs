//! Reading the query string of a list.

use axum::extract::FromRequestParts;
use http::request::Parts;
use mcp_events::report::Paging;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Admin;
use crate::problem::Problem;

/// The query string of a route that lists. An unknown parameter is an error, so that no filter is silently ignored.
pub(super) struct Query<Filter>(pub(super) Filter, pub(super) Paging);

impl<Filter: DeserializeOwned> FromRequestParts<Admin> for Query<Filter> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &Admin) -> Result<Self, Problem> {
        let (mut filter, mut paging) = (Map::new(), Paging::default());
        for (name, value) in
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
        {
            let is_repeated = match name.as_str() {
                "limit" => paging.limit.replace(value.parse().unwrap_or(0)).is_some(),
                "after" => paging.after.replace(value).is_some(),
                "redact" => {
                    let value = value.parse().map_or(value.into(), Value::Bool);
                    filter.insert(name.clone(), value).is_some()
                }
                _ => filter.insert(name.clone(), value.into()).is_some(),
            };
            if is_repeated {
                return Err(Problem::malformed(format!("{name:.64} is given twice")));
            }
        }
        Ok(Self(
            serde_path_to_error::deserialize(filter).map_err(Problem::malformed)?,
            paging,
        ))
    }
}
