//! `GET /v1/period`, through which the dashboard reads times as the commands do.

use axum::Json;
use http::Method;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use mcp_events_util::period;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::openapi::{JSON, parameters, responses};
use super::query::Query;
use super::{Operator, Route};
use crate::problem::Problem;

pub(super) fn route() -> Route {
    Route::new(Method::GET, "/v1/period", read, |schemas| {
        let mut parameters = parameters::<Written>();
        parameters.retain(|it| it["name"] != "limit" && it["name"] != "after");
        json!({
            "operationId": "readPeriod",
            "summary": "Convert times as a person writes them, such as 1h or yesterday 15:00, to RFC 3339",
            "parameters": parameters,
            "responses": responses(200, JSON, schemas.answer::<Period>(), &[400, 401, 403]),
        })
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    /// The start, in any form that the commands' `--since` takes.
    since: Option<String>,
    /// The end.
    until: Option<String>,
    /// The reader's time zone, as in `Europe/Paris`. The default is UTC.
    time_zone: Option<String>,
    /// The reader's offset from UTC in seconds. It is used if the server does not know the time zone.
    offset: Option<String>,
}

/// A period's start and end, in RFC 3339.
#[derive(Serialize, JsonSchema)]
struct Period {
    since: Option<String>,
    until: Option<String>,
}

async fn read(_: Operator, Query(written, _): Query<Written>) -> Result<Json<Period>, Problem> {
    let offset = || Offset::from_seconds(written.offset.as_ref()?.parse().ok()?).ok();
    let zone = match &written.time_zone {
        Some(name) => TimeZone::get(name)
            .ok()
            .or_else(|| offset().map(TimeZone::fixed)),
        None => Some(offset().map_or(TimeZone::UTC, TimeZone::fixed)),
    };
    let zone = zone.ok_or_else(|| Problem::malformed("this server does not know that timeZone"))?;
    let ends = [
        ("Since", written.since.as_deref()),
        ("Until", written.until.as_deref()),
    ];
    let times = period::read(ends, &Timestamp::now().to_zoned_datetime(zone));
    let [since, until] = times
        .map_err(Problem::malformed)?
        .map(|time| time.map(|it| format!("{it:.3}")));
    Ok(Json(Period { since, until }))
}
