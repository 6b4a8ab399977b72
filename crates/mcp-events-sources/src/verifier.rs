//! Verifies that a request comes from a source's sender, by a secret that it carries or by its signature.

use aws_lc_rs::digest::{Digest, SHA256, digest};
use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use jiff::Timestamp;

use super::place::Header;
use super::provider::Description;
use super::signature::Signature;

#[derive(Clone)]
pub(crate) struct Verifier {
    /// The secrets are hashed, so that the time of a comparison does not reveal even their lengths.
    secrets: Vec<Digest>,
    /// Whether a secret may come as a bearer token, as a Basic password or in the path.
    pub(crate) takes_token: bool,
    token_header: Option<Header>,
    signatures: Vec<(Signature, Vec<hmac::Key>)>,
}

/// What a request's head proves about its sender.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proof {
    Token,
    NeedsSignature,
}

impl Verifier {
    pub(crate) fn new(description: &Description, secrets: &[String]) -> Self {
        let with_keys = |signature: &Signature| {
            let keys = secrets.iter().filter_map(|secret| signature.key(secret));
            (signature.clone(), keys.collect())
        };
        Self {
            secrets: secrets
                .iter()
                .map(|it| digest(&SHA256, it.as_bytes()))
                .collect(),
            takes_token: description.token,
            token_header: description.token_header.clone(),
            signatures: description.signatures.iter().map(with_keys).collect(),
        }
    }

    /// Checks any token in the request's headers or path. This needs no body, so a request with a wrong token is
    /// refused before its body is read.
    pub(crate) fn check_head(
        &self,
        headers: &HeaderMap,
        in_path: Option<&str>,
    ) -> Result<Proof, String> {
        let mut tokens = Vec::new();
        if self.takes_token {
            tokens
                .extend(in_path.map(|token| ("the end of its path".to_owned(), token.to_owned())));
            tokens.extend(authorization(headers));
        }
        if let Some(header) = &self.token_header
            && let Some(token) = header.value(headers)
        {
            tokens.push((format!("its {header} header"), token.to_owned()));
        }
        if tokens.iter().any(|(_, token)| self.is_secret(token)) {
            return Ok(Proof::Token);
        }
        let is_signed = self
            .signatures
            .iter()
            .any(|(it, _)| it.header.value(headers).is_some());
        match (tokens.first(), &self.token_header) {
            _ if is_signed => Ok(Proof::NeedsSignature),
            (Some((place, _)), _) => Err(format!("{place} does not match the source's secret")),
            (None, Some(header)) => Err(format!("it has no {header} header and no signature; give the sender the source's secret")),
            (None, None) if self.takes_token => {
                Err("it has no secret; send it as a bearer token, as a Basic password, or after a / at the end of the URL".into())
            }
            (None, None) => Ok(Proof::NeedsSignature),
        }
    }

    /// Checks the request's signature. The error names the likely mistake.
    pub(crate) fn check_signature(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<(), String> {
        let mut first_fault = None;
        for (signature, keys) in &self.signatures {
            if signature.header.value(headers).is_some() {
                match signature.verify(keys, headers, body, now) {
                    Ok(()) => return Ok(()),
                    Err(fault) => first_fault = first_fault.or(Some(fault)),
                }
            }
        }
        Err(first_fault.unwrap_or_else(|| self.unsigned(headers)))
    }

    fn unsigned(&self, headers: &HeaderMap) -> String {
        let expected = Vec::from_iter(self.signatures.iter().map(|(it, _)| it.header.to_string()));
        let missing = format!("it has no signature in {}", expected.join(" or "));
        let mut names = headers.keys().map(|name| name.as_str());
        match names.find(|name| name.contains("signature") || name.contains("hmac")) {
            Some(other) => format!(
                "{missing}, but it has the header \"{other:.64}\"; check the source's provider"
            ),
            None => format!("{missing}; give the sender the source's secret"),
        }
    }

    fn is_secret(&self, token: &str) -> bool {
        let given = digest(&SHA256, token.as_bytes());
        let is_same = |secret: &Digest| {
            constant_time::verify_slices_are_equal(secret.as_ref(), given.as_ref()).is_ok()
        };
        self.secrets.iter().any(is_same)
    }
}

/// Returns the token in the `Authorization` header, after the words that an error message uses for it.
fn authorization(headers: &HeaderMap) -> Option<(String, String)> {
    let value = std::str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let Some((scheme, token)) = value.split_once(' ') else {
        return Some(("its Authorization header".into(), value.into()));
    };
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(("its bearer token".into(), token.trim().into()));
    }
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let pair = String::from_utf8(STANDARD_PAD_INDIFFERENT.decode(token.trim()).ok()?).ok()?;
    Some(("its Basic password".into(), pair.split_once(':')?.1.into()))
}
