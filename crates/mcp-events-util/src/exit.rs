//! The error that a command fails with: a message, and an exit code that tells a failure from wrong usage.

use std::fmt::Display;
use std::process::ExitCode;

use mcp_events::OpenError;

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    /// Makes a failure with exit code 1: a check or a request failed.
    pub fn failed(message: impl Display) -> Self {
        Self {
            code: 1,
            message: message.to_string(),
        }
    }

    /// Makes a failure with exit code 2: the usage or the config is wrong.
    pub fn usage(message: impl Display) -> Self {
        Self {
            code: 2,
            message: message.to_string(),
        }
    }

    pub fn of_store(error: OpenError) -> Self {
        match error {
            OpenError::Settings(_) | OpenError::WrongKey | OpenError::WrongPreviousKey => {
                Self::usage(error)
            }
            _ => Self::failed(error),
        }
    }

    pub fn report(self) -> ExitCode {
        eprintln!(
            "{} {}",
            console::style("error:").for_stderr().red().bold(),
            crate::terminal::plain(&self.message)
        );
        self.code.into()
    }
}
