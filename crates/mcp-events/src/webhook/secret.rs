//! The `whsec_` secret, and the signatures made with it.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

use crate::crypto;

/// A signing secret: `whsec_` and the base64 of 24 to 64 bytes.
///
/// ```
/// use mcp_events::webhook::Secret;
///
/// let secret: Secret = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=".parse()?;
/// let signature = secret.sign("msg_1", 1_700_000_000, b"{}");
/// assert!(secret.verify("msg_1", 1_700_000_000, b"{}", &signature));
/// # Ok::<(), mcp_events::webhook::SecretError>(())
/// ```
#[derive(Clone)]
pub struct Secret(Box<[u8]>);

impl Secret {
    /// Generates a secret of 32 random bytes.
    pub fn generate() -> Self {
        Self(crypto::random::<32>().into())
    }

    /// Returns the secret as `whsec_` text. `Debug` never shows this text.
    pub fn expose(&self) -> String {
        format!("whsec_{}", STANDARD.encode(&self.0))
    }

    /// Signs a message, and returns one `v1,` entry for the `webhook-signature` header. `timestamp` is in Unix seconds.
    pub fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.0));
        for part in [id, ".", itoa::Buffer::new().format(timestamp), "."] {
            context.update(part.as_bytes());
        }
        context.update(body);
        let mut signature = String::with_capacity(48) + "v1,";
        STANDARD.encode_string(context.sign(), &mut signature);
        signature
    }

    /// Whether any entry of a `webhook-signature` header was made with this secret.
    /// The age of `timestamp` is not judged here; [`Receiver`](super::Receiver) does that.
    pub fn verify(&self, id: &str, timestamp: i64, body: &[u8], signatures: &str) -> bool {
        let expected = self.sign(id, timestamp, body);
        signatures.split(' ').any(|entry| {
            constant_time::verify_slices_are_equal(entry.as_bytes(), expected.as_bytes()).is_ok()
        })
    }

    pub(crate) fn from_key(key: Vec<u8>) -> Result<Self, SecretError> {
        match key.len() {
            24..=64 => Ok(Self(key.into())),
            length => Err(SecretError::Length(length)),
        }
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Secret {
    type Err = SecretError;

    fn from_str(text: &str) -> Result<Self, SecretError> {
        let encoded = text.strip_prefix("whsec_").ok_or(SecretError::Prefix)?;
        Self::from_key(
            STANDARD_PAD_INDIFFERENT
                .decode(encoded)
                .map_err(|_| SecretError::Base64)?,
        )
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        constant_time::verify_slices_are_equal(&self.0, &other.0).is_ok()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Why a text is not a [`Secret`]. The error never quotes the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    /// The `whsec_` prefix is missing.
    #[error("a secret starts with whsec_")]
    Prefix,
    /// What follows the prefix is not standard base64.
    #[error("a secret is whsec_ and then standard base64 (with + and /, not - and _)")]
    Base64,
    /// The key has this many bytes, which is too few or too many.
    #[error("a secret decodes to between 24 and 64 bytes, and this one to {0}")]
    Length(usize),
}

#[cfg(test)]
mod tests {
    use super::*;

    const VECTOR: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

    fn of_length(length: usize) -> Result<Secret, SecretError> {
        format!("whsec_{}", STANDARD.encode(vec![7; length])).parse()
    }

    #[test]
    fn known_signatures_are_reproduced() {
        let secret: Secret = VECTOR.parse().unwrap();
        let sign = |body: &str| secret.sign("msg_1", 1_700_000_000, body.as_bytes());
        assert_eq!(
            sign("{}"),
            "v1,fhksJF5ElKjlPoT/jtefCO5XjQPvhf7Dhf/8R1ad9yU="
        );
        assert_eq!(
            sign(r#"{"t":"🚴"}"#),
            "v1,eN6Wm65ODwjPfSbKymwNa43aNqOozm/A4uIpdxjnoT8="
        );
    }

    #[test]
    fn an_independent_signer_agrees() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let secret =
                Secret::from_key((0..random.usize(24..=64)).map(|_| random.u8(..)).collect())
                    .unwrap();
            let body: String = (0..random.usize(..300)).map(|_| random.char(..)).collect();
            let oracle = standardwebhooks::Webhook::new(&secret.expose()).unwrap();
            assert_eq!(
                secret.sign("id", 5, body.as_bytes()),
                oracle.sign("id", 5, body.as_bytes()).unwrap()
            );
        }
    }

    #[test]
    fn padding_is_optional_on_input_and_present_on_output() {
        let unpadded: Secret = VECTOR.trim_end_matches('=').parse().unwrap();
        assert_eq!(unpadded.expose(), VECTOR);
    }

    #[test]
    fn malformed_secrets_are_refused_with_their_fault() {
        assert_eq!("whsec_".parse::<Secret>(), Err(SecretError::Length(0)));
        assert_eq!("whsec_!!!!".parse::<Secret>(), Err(SecretError::Base64));
        assert_eq!(
            format!("whsec_{}", "-_".repeat(16)).parse::<Secret>(),
            Err(SecretError::Base64)
        );
        assert_eq!(VECTOR[6..].parse::<Secret>(), Err(SecretError::Prefix));
        assert_eq!(of_length(23), Err(SecretError::Length(23)));
        assert_eq!(of_length(65), Err(SecretError::Length(65)));
        assert!(of_length(24).is_ok() && of_length(64).is_ok());
    }

    #[test]
    fn only_a_whole_v1_entry_verifies() {
        let secret = Secret::generate();
        let good = secret.sign("id", 1, b"{}");
        assert!(secret.verify("id", 1, b"{}", &format!("v1a,other v1,AAAA {good}")));
        for bad in ["", "v1,", &good[..20], &good.replace("v1,", "v2,")] {
            assert!(!secret.verify("id", 1, b"{}", bad), "{bad}");
        }
    }
}
