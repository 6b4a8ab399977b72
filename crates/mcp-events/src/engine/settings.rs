//! What an operator can tune.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use crate::delivery::Policy;
use crate::egress::{Dialer, Proxy};
use crate::error::SettingsError;
use crate::protocol::CallbackUrl;
use crate::time::bounded;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Lifetimes, retries and limits. Start from [`Settings::default`], which is safe for production.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How long events are kept for replay, deduplication and the read tools. 7 days.
    pub retention: Duration,
    /// How long a callback has to answer. 10 seconds.
    pub timeout: Duration,
    /// The wait after each failed attempt. The default is seven waits, from 5 seconds to 6 hours.
    pub retry: Vec<Duration>,
    /// A subscription's lifetime when the client suggests none. 24 hours.
    pub default_ttl: Duration,
    /// The shortest lifetime granted. 1 minute.
    pub min_ttl: Duration,
    /// The longest lifetime granted. 30 days. `None` also grants requests for no expiry.
    pub max_ttl: Option<Duration>,
    /// How long a replaced secret goes on signing beside the new one. 10 minutes.
    pub rotation_grace: Duration,
    /// How long a callback must fail without a break before delivery is suspended until a refresh. 12 hours.
    pub suspend_after: Duration,
    /// How long the callback of a subscription with no expiry must fail before the subscription is ended. 7 days.
    pub abandon_after: Duration,
    /// Exact origins that are exempt from the HTTPS and address rules. Dangerous outside development.
    pub trusted_origins: Vec<String>,
    /// Private networks that callbacks may be in. HTTPS is still required.
    pub allowed_networks: Vec<IpNet>,
    /// PEM certificates to trust beside the system's roots.
    pub extra_ca: Option<Vec<u8>>,
    /// An HTTP proxy for callbacks. This server still resolves and checks their host names itself.
    pub proxy: Option<Proxy>,
    /// Accepts a receiver's well-known document in place of the challenge, in the SEP-3415 dialect. Off.
    pub receiver_documents: bool,
    /// Logs every attempt with its URL, signed headers and body. For development. Off.
    pub log_attempts: bool,
    /// How long the [`Authorizer`](crate::Authorizer)'s answers are cached. 60 seconds.
    pub authorization_cache: Duration,
    /// The most live subscriptions that a principal may have. 1,000.
    pub subscriptions_per_principal: usize,
    /// The most streams that a principal may have open. 100.
    pub streams_per_principal: usize,
    /// The most challenges that a principal may cause in a minute. 60.
    pub challenges_per_minute: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retention: 7 * DAY,
            timeout: Duration::from_secs(10),
            retry: [5, 30, 120, 600, 1800, 7200, 21600]
                .map(Duration::from_secs)
                .into(),
            default_ttl: DAY,
            min_ttl: MINUTE,
            max_ttl: Some(30 * DAY),
            rotation_grace: 10 * MINUTE,
            suspend_after: 12 * HOUR,
            abandon_after: 7 * DAY,
            trusted_origins: Vec::new(),
            allowed_networks: Vec::new(),
            extra_ca: None,
            proxy: None,
            receiver_documents: false,
            log_attempts: false,
            authorization_cache: MINUTE,
            subscriptions_per_principal: 1000,
            streams_per_principal: 100,
            challenges_per_minute: 60,
        }
    }
}

impl Settings {
    /// Fails if a setting could not work. It opens no store or connection.
    pub fn check(&self) -> Result<(), SettingsError> {
        self.dialer().map(drop)
    }

    pub(super) fn dialer(&self) -> Result<Dialer, SettingsError> {
        for (setting, span) in [
            ("retention", self.retention),
            ("timeout", self.timeout),
            ("min_ttl", self.min_ttl),
        ] {
            if span < Duration::from_millis(1) {
                return Err(SettingsError::new(setting, "must be at least 1ms"));
            }
        }
        if self.timeout > HOUR {
            return Err(SettingsError::new("timeout", "must be at most 1h"));
        }
        if self.max_ttl.is_some_and(|max| max < self.min_ttl) {
            return Err(SettingsError::new(
                "max_ttl",
                "is shorter than min_ttl; raise it, or lower min_ttl",
            ));
        }
        let origins = self.trusted_origins.iter().map(|text| {
            let url = text
                .parse::<CallbackUrl>()
                .ok()
                .filter(|url| url.target == "/" && !text.contains('*'));
            let problem = || {
                format!(
                    "has {text:?}; write one exact origin with no path, such as \"http://127.0.0.1:8787\""
                )
            };
            url.map(|url| Arc::unwrap_or_clone(url.origin))
                .ok_or_else(|| SettingsError::new("trusted_origins", &problem()))
        });
        Dialer::new(
            origins.collect::<Result<_, _>>()?,
            self.allowed_networks.clone(),
            self.extra_ca.as_deref(),
        )
        .map(|dialer| dialer.through(self.proxy.clone()))
        .map_err(|problem| SettingsError::new("extra_ca", &problem))
    }

    pub(super) fn policy(&self) -> Policy {
        Policy {
            retry: self.retry.iter().copied().map(bounded).collect(),
            suspend_after: bounded(self.suspend_after),
            abandon_after: bounded(self.abandon_after),
            timeout: self.timeout,
        }
    }

    /// Returns the lifetime to grant, or `None` for no expiry. `suggested` is `None` if the client suggested nothing,
    /// and `Some(None)` if it asked for no expiry.
    pub(super) fn lifetime(&self, suggested: Option<Option<Duration>>) -> Option<Duration> {
        let Some(wanted) = suggested.unwrap_or(Some(self.default_ttl)) else {
            return self.max_ttl;
        };
        Some(wanted.clamp(self.min_ttl, self.max_ttl.unwrap_or(Duration::MAX)))
    }
}
