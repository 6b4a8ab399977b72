//! Making a tenant's connection to a source, and changing its secret. The library stores connections, and this module
//! adds what depends on the provider: which secrets it takes.

use std::time::Duration;

use mcp_events::{Events, OperationError};

use crate::Source;
use crate::config::check_secrets;

/// A connection with its secret, which cannot be read again.
#[non_exhaustive]
pub struct NewConnection {
    /// Its id. Put it in the URL that the provider is given, and pass it to [`Source::endpoint`].
    pub id: String,
    /// The secret that the provider must sign with, or send.
    pub secret: String,
}

impl Source {
    /// Makes a connection for a tenant. It works on every node once this returns. Without a `secret`, one is made.
    ///
    /// To list or remove connections, use [`Events::source`].
    pub async fn connect(
        &self,
        events: &Events,
        tenant: &str,
        secret: Option<&str>,
    ) -> Result<NewConnection, OperationError> {
        let secret = self.given_or_new(secret)?;
        let id = events
            .source(&self.name)
            .add_connection(tenant, &secret)
            .await?;
        Ok(NewConnection { id, secret })
    }

    /// Gives a connection a new secret, and lets the earlier one work for `grace` more. Without a `secret`, one is made.
    /// Returns `None` if there is no such connection.
    pub async fn change_secret(
        &self,
        events: &Events,
        id: &str,
        secret: Option<&str>,
        grace: Duration,
    ) -> Result<Option<NewConnection>, OperationError> {
        let (id, secret) = (id.to_owned(), self.given_or_new(secret)?);
        let is_found = events
            .source(&self.name)
            .change_secret(&id, &secret, grace)
            .await?;
        Ok(is_found.then_some(NewConnection { id, secret }))
    }

    /// Fails unless the source has connections.
    pub fn require_connections(&self) -> Result<(), OperationError> {
        let problem = format!(
            "the source {} takes no connections; that needs connections = true",
            self.name
        );
        self.has_connections()
            .then_some(())
            .ok_or(OperationError::Invalid(problem))
    }

    fn given_or_new(&self, secret: Option<&str>) -> Result<String, OperationError> {
        self.require_connections()?;
        let secret = secret.map_or_else(|| self.provider.new_secret(), |it| it.trim().into());
        check_secrets(
            self.provider,
            &self.description,
            std::slice::from_ref(&secret),
        )
        .map_err(|error| OperationError::Invalid(error.to_string()))?;
        Ok(secret)
    }
}
