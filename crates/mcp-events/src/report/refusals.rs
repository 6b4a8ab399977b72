//! What never became an event or a subscription.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Narrows a list of refusals.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RefusalFilter {
    /// Only those of this kind.
    pub kind: Option<RefusalKind>,
    /// Only this source's.
    pub source: Option<String>,
    /// Only those of the connection with this id.
    pub connection: Option<String>,
    /// Only this principal's.
    pub principal: Option<String>,
    /// Only those of principals whose name has this text, in any case.
    pub principal_contains: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only rows whose latest refusal was at or after this time.
    pub since: Option<String>,
    /// Only rows whose first refusal was at or before this time.
    pub until: Option<String>,
    /// Makes it fit to show to `tenant` or `principal`: a cause has no details of the network or of the config.
    pub redact: Option<bool>,
}

/// Requests that were refused for the same reason.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Refusal {
    /// Tells it from the others in its list.
    pub id: String,
    /// When the latest was refused.
    pub at: String,
    /// When the first was.
    pub first_at: String,
    /// What was refused.
    pub kind: RefusalKind,
    /// Why, in the words of the latest.
    pub cause: String,
    /// How many.
    pub count: u64,
    /// The source that they were sent to.
    pub source: Option<String>,
    /// The connection of that source that they were sent to.
    pub connection: Option<String>,
    /// Who sent them, if that is known.
    pub principal: Option<String>,
    /// The tenant of that principal, or of that connection.
    pub tenant: Option<String>,
    /// The event type that they named.
    pub name: Option<String>,
}

/// What was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RefusalKind {
    /// A request to a source, such as one with a wrong signature.
    Source,
    /// A source's signed body that no event type takes. It was answered 200.
    Ignored,
    /// What a stranger did on a public repository or project. It was answered 200.
    HeldBack,
    /// An event that was published.
    Publish,
    /// A request to subscribe, stream or poll, such as one whose callback failed its challenge.
    Subscribe,
    /// A request to `/mcp`, for its token, its host or its origin.
    SignIn,
}

/// What a source has sent since it was first heard. Times are in RFC 3339.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceStats {
    /// The source's name.
    pub name: String,
    /// The latest request that had its secret, or the latest poll that worked.
    pub heard_at: Option<String>,
    /// When it last made an event.
    pub stored_at: Option<String>,
    /// The events that it has made, less duplicates.
    pub stored: u64,
    /// The items that no event type took.
    pub ignored: u64,
    /// The requests and items that were refused.
    pub refused: u64,
    /// When the last poll ended.
    pub polled_at: Option<String>,
    /// Why the last poll failed.
    pub poll_error: Option<String>,
}
