//! `--since` and `--until`.

use jiff::{Timestamp, ZonedDateTime};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::period;

#[derive(Clone, Debug, clap::Args)]
pub(super) struct PeriodFlags {
    /// From this time on: 1h, 15:00, "yesterday 15:00", "2026-10-01 15:00" or RFC 3339
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub(super) since: Option<String>,
    /// Up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub(super) until: Option<String>,
}

impl PeriodFlags {
    pub(super) fn filters(&self) -> Result<[(&'static str, Option<String>); 2]> {
        let ends = [
            ("--since", self.since.as_deref()),
            ("--until", self.until.as_deref()),
        ];
        let [since, until] = period::read(ends, &ZonedDateTime::now()).map_err(Failure::usage)?;
        let text = |time: Option<Timestamp>| time.map(|time| time.to_string());
        Ok([("since", text(since)), ("until", text(until))])
    }
}
