//! Who may sign in, and in which tenant. No IO.
//!
//! A subscription outlives its token, so the grounds on which a caller was admitted are kept in the label of the
//! caller's credential, to be checked again later. The label is `oauth:<issuer>`, followed by marks that are separated
//! by spaces. A mark is `tenant=` with a hash of the tenant claim's name, or a hash of an `allow` entry that the token
//! matched, or `everyone` if there is no `allow`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Settings;
use crate::access::{Caller, Denial};
use crate::catalog::items;
use crate::crypto;
use crate::protocol::tenant;

/// The prefix of the credential label of every caller who signed in with an OAuth token.
pub(crate) const CREDENTIAL_PREFIX: &str = "oauth:";
const TENANT: &str = "tenant=";
const EVERYONE: &str = "everyone";
/// Pairs of a claim that a user may have typed in, and a claim by which an issuer says whether it has verified the
/// first. `xms_edov` is Microsoft Entra's.
const VERIFIED_BY: [(&str, &str); 4] = [
    ("email", "email_verified"),
    ("email", "verified_email"),
    ("email", "xms_edov"),
    ("phone_number", "phone_number_verified"),
];

pub(super) struct Admission {
    /// `oauth:<issuer>`, with which each credential label starts.
    issuer: String,
    principal_claim: String,
    tenant_claim: Option<String>,
    allow: Option<Allow>,
}

struct Allow {
    claims: Vec<String>,
    marks: BTreeSet<String>,
}

impl Admission {
    pub(super) fn new(settings: &Settings) -> Self {
        let mut admission = Self {
            issuer: format!("{CREDENTIAL_PREFIX}{}", settings.issuer),
            principal_claim: settings.principal_claim.clone(),
            tenant_claim: settings.tenant_claim.clone(),
            allow: None,
        };
        admission.set_allow(settings.allow.as_ref());
        admission
    }

    pub(super) fn set_allow(&mut self, allow: Option<&BTreeMap<String, Vec<String>>>) {
        self.allow = allow.map(|allow| Allow {
            claims: allow.keys().cloned().collect(),
            marks: allow
                .iter()
                .flat_map(|(claim, values)| values.iter().map(|value| mark(claim, value)))
                .collect(),
        });
    }

    /// Returns the caller for a valid token's claims, without its scopes. Fails if the token has no usable principal,
    /// or matches no entry of `allow`.
    pub(super) fn admit(&self, claims: &Value) -> Result<Caller, Denial> {
        let principal = self.principal(claims)?;
        let mut label = vec![self.issuer.clone()];
        label.extend(self.tenant_mark());
        if let Some(allow) = &self.allow {
            let matched = allow.matched(claims);
            if matched.is_empty() {
                return Err(Denial::NotAllowed { principal });
            }
            label.extend(matched);
        } else {
            label.push(EVERYONE.into());
        }
        let tenant = self
            .tenant_claim
            .as_ref()
            .and_then(|claim| tenant::named_by(&claims[claim]));
        let caller = Caller::new(&principal).with_tenant(&tenant.unwrap_or_default());
        Ok(caller.with_credential(&label.join(" ")))
    }

    /// Whether the current settings still admit a caller who signed in earlier, judging by the credential's label.
    pub(super) fn still_admits(&self, caller: &Caller) -> bool {
        let rest = caller.credential().strip_prefix(&self.issuer);
        let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with(' ')) else {
            return false;
        };
        let marks = || rest.split(' ');
        let is_allowed = |allow: &Allow| {
            // A label with neither an `allow` mark nor `everyone` says nothing about the token's claims. Such a caller
            // stays admitted if `allow` uses any claim other than the principal, since that cannot be checked.
            let is_unmarked = marks().all(|mark| mark.is_empty() || mark.starts_with(TENANT));
            let needs_claims = allow.claims.iter().any(|it| *it != self.principal_claim);
            allow
                .marks
                .contains(&mark(&self.principal_claim, caller.principal()))
                || marks().any(|mark| allow.marks.contains(mark))
                || (is_unmarked && needs_claims)
        };
        marks().find(|mark| mark.starts_with(TENANT)) == self.tenant_mark().as_deref()
            && self.allow.as_ref().is_none_or(is_allowed)
    }

    /// Returns a text that changes when the admission settings do: the issuer, the tenant's mark and the `allow` marks.
    pub(super) fn fingerprint(&self) -> String {
        let allowed = self
            .allow
            .iter()
            .flat_map(|allow| allow.marks.iter().cloned());
        let marks: String = self.tenant_mark().into_iter().chain(allowed).collect();
        format!("{}{marks}", &self.issuer[CREDENTIAL_PREFIX.len()..])
    }

    fn tenant_mark(&self) -> Option<String> {
        let claim = self.tenant_claim.as_ref()?;
        Some(format!("{TENANT}{:.8}", crypto::derived_id(&[claim])))
    }

    fn principal(&self, claims: &Value) -> Result<String, Denial> {
        let claim = &self.principal_claim;
        if !is_trusted(claims, claim) {
            return Err(Denial::Faulty(format!("its {claim} is not verified")));
        }
        match &claims[claim] {
            Value::String(name) if !name.is_empty() => Ok(name.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(Denial::Faulty(format!("it has no {claim}"))),
        }
    }
}

impl Allow {
    /// Returns the marks of the `allow` entries that a token matches. A claim that is a list matches by any item.
    fn matched(&self, claims: &Value) -> Vec<String> {
        let mut marks = Vec::new();
        for claim in self.claims.iter().filter(|it| is_trusted(claims, it)) {
            for value in items(&claims[claim]) {
                marks.extend(match value {
                    Value::String(text) => Some(mark(claim, text)),
                    Value::Number(_) | Value::Bool(_) => Some(mark(claim, &value.to_string())),
                    _ => None,
                });
            }
        }
        marks.retain(|mark| self.marks.contains(mark));
        marks
    }
}

/// Whether a claim can be trusted, which it can unless the token says that the claim is unverified. Issuers write that
/// as `false`, `"false"`, `0` or `"0"`.
fn is_trusted(claims: &Value, claim: &str) -> bool {
    VERIFIED_BY
        .iter()
        .filter(|(it, _)| *it == claim)
        .all(|(_, flag)| {
            let flag = claims[flag].to_string().to_ascii_lowercase();
            !["false", "0"].contains(&flag.trim_matches('"'))
        })
}

/// Returns the mark for a claim's value, which is a hash of both. An email address is lower-cased first, but only its
/// ASCII letters, so that a look-alike Unicode letter cannot turn into an ASCII one.
fn mark(claim: &str, value: &str) -> String {
    if claim == "email" {
        crypto::derived_id(&[claim, &value.to_ascii_lowercase()])
    } else {
        crypto::derived_id(&[claim, value])
    }
}
