//! How an operator's request fails, and what can be wrong with a setting.

use crate::store::{OpenError, StoreError};

/// Why an operator's request was not carried out.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperationError {
    /// The request cannot work.
    #[error("{0}")]
    Invalid(String),
    /// The store failed. The same request may work later.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// A reload has taken effect, but the store failed before all the subscriptions that the reload breaks were ended.
    /// The server retries the reconciliation by itself.
    #[error(
        "the new event types and credentials are in force, and {ended} subscriptions and streams have ended; \
         the others that they break will end once the store works: {cause}"
    )]
    #[non_exhaustive]
    Unfinished {
        /// How many subscriptions and streams have ended so far.
        ended: usize,
        /// How the store failed.
        cause: String,
    },
    /// Delivery has stopped for good. See [`Events::failed`](crate::Events::failed).
    #[error("{0}, so the server must be restarted")]
    Broken(String),
}

impl From<StoreError> for OperationError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<OperationError> for OpenError {
    fn from(error: OperationError) -> Self {
        match error {
            OperationError::Unavailable(cause) | OperationError::Unfinished { cause, .. } => {
                Self::Unavailable(cause)
            }
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// A setting that could not work.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{setting} {problem}")]
#[non_exhaustive]
pub struct SettingsError {
    /// The name of the field that is at fault.
    pub setting: &'static str,
    problem: String,
}

impl SettingsError {
    pub(crate) fn new(setting: &'static str, problem: &str) -> Self {
        Self {
            setting,
            problem: problem.into(),
        }
    }
}
