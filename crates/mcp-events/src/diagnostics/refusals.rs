//! Groups similar refusals into one row, and removes secrets from their text before it is stored. No IO.

use std::collections::HashMap;

use super::Inlet;
use crate::crypto;
use crate::protocol::json;
use crate::report::RefusalKind;
use crate::store::{AccountFilter, RefusalRow};
use crate::time::WallTime;

/// This limit and the next are in characters.
const MAX_CAUSE: usize = 500;
const MAX_NAME: usize = 256;
/// Once this many owners have rows waiting, a refusal with a principal is dropped unless its owner is among them. An
/// owner is one combination of kind, source, connection, principal and tenant.
const MAX_OWNERS: usize = 100;
const HIDDEN: &str = "…";

/// One request that was refused.
#[derive(Clone, Copy)]
pub(crate) struct NewRefusal<'a> {
    pub(crate) kind: RefusalKind,
    pub(crate) cause: &'a str,
    /// The source's name. It must come from the config, and never from the request.
    pub(crate) source: Option<&'a str>,
    pub(crate) connection: Option<&'a str>,
    pub(crate) principal: Option<&'a str>,
    pub(crate) tenant: Option<&'a str>,
    /// The name of the event type that the request was about.
    pub(crate) name: Option<&'a str>,
}

impl<'a> NewRefusal<'a> {
    pub(crate) fn new(kind: RefusalKind, cause: &'a str) -> Self {
        Self {
            kind,
            cause,
            source: None,
            connection: None,
            principal: None,
            tenant: None,
            name: None,
        }
    }

    pub(crate) fn of_source(inlet: Inlet<'a>, kind: RefusalKind, cause: &'a str) -> Self {
        let (connection, tenant) = inlet.connection.unzip();
        Self {
            source: Some(inlet.source),
            connection,
            tenant,
            ..Self::new(kind, cause)
        }
    }

    pub(super) fn row(&self, at: WallTime) -> RefusalRow {
        let cause = keepable(self.cause);
        let name = self
            .name
            .map(|name| without_secrets(&format!("{name:.MAX_NAME$}")));
        let kind = json::word(self.kind);
        let [source, principal, tenant] =
            [self.source, self.principal, self.tenant].map(Option::unwrap_or_default);
        let mut owner = vec![&kind, source, principal, tenant];
        owner.extend(self.connection);
        let likeness = [name.as_deref().unwrap_or_default(), &self.likeness(&cause)];
        RefusalRow {
            id: hash(&[&owner[..], &likeness].concat()),
            owner: hash(&owner),
            kind: self.kind,
            source: self.source.map(storable),
            connection: self.connection.map(storable),
            principal: self.principal.map(storable),
            tenant: self.tenant.map(storable),
            name,
            cause,
            count: 1,
            first_at: at,
            at,
        }
    }

    /// Returns the part of a cause by which refusals are grouped, without what differs from one request to the next. An
    /// unauthenticated caller chooses the text that a cause quotes, so that text must not create new rows.
    fn likeness(&self, cause: &str) -> String {
        let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        match self.kind {
            RefusalKind::Source | RefusalKind::SignIn => {
                without_digits(cause.split('"').next().unwrap_or_default())
            }
            RefusalKind::Publish => without_digits(cause),
            RefusalKind::Ignored | RefusalKind::HeldBack | RefusalKind::Subscribe => cause.into(),
        }
    }
}

/// The rows that wait to be saved, by owner.
#[derive(Default)]
pub(super) struct Refusals(HashMap<i64, Vec<RefusalRow>>);

impl Refusals {
    pub(super) fn record(&mut self, new: RefusalRow) {
        let is_crowded = new.principal.is_some() && self.0.len() >= MAX_OWNERS;
        if is_crowded && !self.0.contains_key(&new.owner) {
            return;
        }
        let rows = self.0.entry(new.owner).or_default();
        if let Some(row) = rows.iter_mut().find(|row| row.id == new.id) {
            row.count += new.count;
            row.first_at = row.first_at.min(new.first_at);
            if new.at >= row.at {
                (row.at, row.cause) = (new.at, new.cause);
            }
        } else if rows.len() < RefusalRow::KEPT_OF_OWNER {
            rows.push(new);
        }
    }

    pub(super) fn remove(&mut self, AccountFilter { principal, tenant }: &AccountFilter) {
        let is_meant = |row: &RefusalRow| {
            (principal.is_none() || row.principal == *principal)
                && (tenant.is_none() || row.tenant.as_deref() == tenant.as_deref())
        };
        self.0.retain(|_, rows| !rows.iter().any(is_meant));
    }

    pub(super) fn take(&mut self) -> Vec<RefusalRow> {
        self.0.drain().flat_map(|(_, rows)| rows).collect()
    }
}

/// Returns a cause in the form that may be stored: cut to [`MAX_CAUSE`] characters, and with secrets removed.
pub(crate) fn keepable(cause: &str) -> String {
    without_secrets(&format!("{cause:.MAX_CAUSE$}"))
}

fn hash(parts: &[&str]) -> i64 {
    i64::from_str_radix(&crypto::derived_id(parts)[..15], 16).unwrap_or_default()
}

/// Removes the string that a serde type error quotes, which could be a misplaced secret or callback URL. Also
/// hides any `whsec_` secret.
fn without_secrets(text: &str) -> String {
    let text = storable(text);
    let text = match text.split_once(": string \"") {
        Some((before, rest)) => {
            let after = rest.rsplit_once("\", expected").map(|(_, after)| after);
            let after = after.map_or_else(String::new, |after| format!(", expected{after}"));
            format!("{before}: string{after}")
        }
        None => text,
    };
    let mut parts = text.split("whsec_");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest =
            part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+/=-_".contains(c));
        kept += if rest.len() < part.len() {
            HIDDEN
        } else {
            "whsec_"
        };
        kept += rest;
    }
    kept
}

/// Replaces NUL characters, which PostgreSQL's text type cannot hold.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misplaced_secret_is_not_kept() {
        for (cause, kept) in [
            (
                r#"delivery: invalid type: string "https://a/\", expected b", expected struct Delivery"#,
                "delivery: invalid type: string, expected struct Delivery",
            ),
            (
                r#"invalid type: string "cut off in the mid"#,
                "invalid type: string",
            ),
            (
                r#"no event type "whsec_AAEC+/=" here"#,
                r#"no event type "…" here"#,
            ),
            ("it must start with whsec_", "it must start with whsec_"),
        ] {
            assert_eq!(without_secrets(cause), kept);
        }
    }

    #[test]
    fn a_stranger_cannot_make_rows_by_changing_what_is_quoted() {
        let mut refusals = Refusals::default();
        for number in 0..200 {
            let cause = format!("the host is wrong: {:?}", "a\"b".repeat(number));
            refusals
                .record(NewRefusal::new(RefusalKind::SignIn, &cause).row(WallTime(number as i64)));
        }
        let rows = refusals.take();
        assert_eq!(rows.len(), 1);
        assert_eq!(
            (rows[0].count, rows[0].first_at, rows[0].at),
            (200, WallTime(0), WallTime(199))
        );
    }
}
