//! Makes the operator's lists fit for an app to show to its own customer. No IO but for finding who is meant.
//!
//! A payload may be for only some of a tenant's principals, and a callback's path may be a secret. The cause of a
//! failure can tell of the server's network.

use serde_json::value::RawValue;

use super::Engine;
use super::verify::without_details;
use crate::error::OperationError;
use crate::protocol::CallbackUrl;
use crate::report::{Attempt, Event, Page, Refusal, RefusalKind, Subscription};

impl Engine {
    /// Reads a list, and applies `redact_item` to each item if `redact` asks for that.
    pub(super) async fn redacted_if<T>(
        &self,
        redact: Option<bool>,
        (principal, tenant): (&Option<String>, &Option<String>),
        list: impl Future<Output = Result<Page<T>, OperationError>>,
        redact_item: fn(&mut T),
    ) -> Result<Page<T>, OperationError> {
        let is_redacted = self.is_list_redacted(redact, principal, tenant).await?;
        let mut page = list.await?;
        if is_redacted {
            page.items.iter_mut().for_each(redact_item);
        }
        Ok(page)
    }

    /// Like [`is_redacted`](Self::is_redacted), for a list. A list may have rows of a principal's namesakes that have no
    /// subscription, so once callers have tenants it must name one.
    pub(super) async fn is_list_redacted(
        &self,
        redact: Option<bool>,
        principal: &Option<String>,
        tenant: &Option<String>,
    ) -> Result<bool, OperationError> {
        let principal = principal
            .clone()
            .filter(|_| !self.authenticator.has_tenants());
        self.is_redacted(redact, &principal, tenant).await
    }

    /// Returns whether an answer is to be redacted. Fails if it is, and the filter would show it more than one customer's.
    pub(super) async fn is_redacted(
        &self,
        redact: Option<bool>,
        principal: &Option<String>,
        tenant: &Option<String>,
    ) -> Result<bool, OperationError> {
        match (redact, principal, tenant) {
            (None | Some(false), ..) => Ok(false),
            (_, _, Some(_)) => Ok(true),
            (_, Some(principal), None) => self.check_one_caller(principal).await.map(|()| true),
            (_, None, None) => Err(OperationError::Invalid(
                "redact needs the tenant that it will be shown to, or the principal if callers have no tenants".into(),
            )),
        }
    }
}

pub(super) fn event(it: &mut Event) {
    (it.audience, it.traceparent) = (None, None);
    it.data = RawValue::from_string("{}".into()).unwrap_or_default();
}

pub(super) fn subscription(it: &mut Subscription) {
    it.url = CallbackUrl::origin_of(&it.url);
    it.credential.clear();
}

pub(super) fn attempt(it: &mut Attempt) {
    it.request = None;
    it.cause = it.cause.as_ref().map(|_| match it.http_status {
        Some(status) => format!("the callback answered {status}"),
        None => "the callback did not accept it".into(),
    });
}

pub(super) fn refusal(it: &mut Refusal) {
    it.cause = match it.kind {
        // The advice that follows is for the operator, and lists the logins that the source trusts.
        RefusalKind::HeldBack => it.cause.split("; ").next().unwrap_or_default().into(),
        _ => without_details(&it.cause).into(),
    };
}
