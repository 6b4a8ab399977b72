//! The accounts, and the codes and tokens that are issued for them. No IO.
//!
//! Each code or token is a JWT that is signed with a key derived from its account's token in the config. So it stops
//! working when that token is removed, and a copy of the store is not enough to forge one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aws_lc_rs::hmac;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use mcp_events::{Caller, StaticTokens};
use mcp_events_util::ids::hex;
use serde::{Deserialize, Serialize};

use super::now;
use crate::config::Token;

const FITS: &str = "the key fits the default algorithm, HS256";

/// This server's two names in OAuth: as the issuer of tokens, and as the resource that they are for.
pub(super) struct Site {
    pub(super) issuer: String,
    pub(super) resource: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Code,
    Access,
    Refresh,
}

impl Kind {
    /// Returns how long one of this kind is valid, in seconds.
    pub(super) fn lifetime(self) -> u64 {
        match self {
            Self::Code => 120,
            Self::Access => 3600,
            Self::Refresh => 90 * 24 * 3600,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    kind: Kind,
    aud: String,
    pub(super) exp: u64,
    /// The id of the grant that it came from.
    pub(super) grant: String,
    /// Which of the grant's refresh tokens it is, or was issued with.
    pub(super) serial: u64,
}

#[derive(Default)]
pub(crate) struct Accounts {
    by_id: HashMap<String, Arc<Account>>,
    /// The accounts' callers, for rechecking their subscriptions. They are labelled apart from the tokens' own callers,
    /// so that turning `sign_in` off ends just the subscriptions that signed-in clients made.
    pub(crate) callers: StaticTokens,
}

pub(super) struct Account {
    pub(super) id: String,
    pub(super) caller: Caller,
    key: hmac::Tag,
}

impl Accounts {
    pub(crate) fn new(tokens: &[Token]) -> Self {
        let tokens = || tokens.iter().filter(|token| token.sign_in);
        let callers: StaticTokens = tokens()
            .map(|it| (account_id(&it.token), it.caller.clone()))
            .collect();
        let account = |token: &Token| {
            let id = account_id(&token.token);
            let account = Account {
                caller: callers.get(&id)?.clone(),
                id: id.clone(),
                key: derive(&token.token, "signing key"),
            };
            Some((id, Arc::new(account)))
        };
        Self {
            by_id: tokens().filter_map(account).collect(),
            callers,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn ids(&self) -> HashSet<String> {
        self.by_id.keys().cloned().collect()
    }

    /// Returns the account of a token from the config. The lookup compares hashes, so its timing reveals nothing.
    pub(super) fn of_token(&self, token: &str) -> Option<Arc<Account>> {
        self.by_id.get(&account_id(token)).cloned()
    }

    /// Checks a code or token that we issued. The error says what is wrong with it.
    pub(super) fn check(
        &self,
        site: &Site,
        kind: Kind,
        token: &str,
    ) -> Result<(Arc<Account>, Claims), &'static str> {
        const UNKNOWN: &str = "it is not one of auth.tokens, and none of them has issued it";
        let id = jsonwebtoken::decode_header(token)
            .ok()
            .and_then(|it| it.kid);
        let account = id.and_then(|id| self.by_id.get(&id)).ok_or(UNKNOWN)?;
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        validation.set_audience(&[&site.resource]);
        let key = DecodingKey::from_secret(account.key.as_ref()).expect(FITS);
        match jsonwebtoken::decode::<Claims>(token, &key, &validation) {
            Ok(decoded) if decoded.claims.kind == kind => Ok((account.clone(), decoded.claims)),
            Ok(_) => Err("it was issued for another purpose"),
            Err(error) => Err(match error.kind() {
                ErrorKind::ExpiredSignature => "it has expired",
                ErrorKind::InvalidAudience => "it was issued under another public_url",
                _ => UNKNOWN,
            }),
        }
    }
}

impl Account {
    pub(super) fn issue(&self, site: &Site, kind: Kind, grant: &str, serial: u64) -> String {
        self.sign(&Claims {
            kind,
            aud: site.resource.clone(),
            exp: now() + kind.lifetime(),
            grant: grant.into(),
            serial,
        })
    }

    fn sign(&self, claims: &Claims) -> String {
        let header = Header {
            kid: Some(self.id.clone()),
            ..Header::default()
        };
        jsonwebtoken::encode(
            &header,
            claims,
            &EncodingKey::from_secret(self.key.as_ref()).expect(FITS),
        )
        .expect(FITS)
    }
}

fn account_id(token: &str) -> String {
    hex(&derive(token, "account id").as_ref()[..16])
}

fn derive(token: &str, purpose: &str) -> hmac::Tag {
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes());
    hmac::sign(&key, purpose.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(issuer: &str) -> Site {
        Site {
            issuer: issuer.into(),
            resource: format!("{issuer}/mcp"),
        }
    }

    fn accounts(tokens: &[&str]) -> Accounts {
        let token = |token: &&str| Token {
            token: (*token).into(),
            caller: Caller::new(token),
            link: false,
            sign_in: true,
        };
        Accounts::new(&Vec::from_iter(tokens.iter().map(token)))
    }

    #[test]
    fn a_token_holds_only_for_its_kind_site_account_and_lifetime() {
        let (both, here) = (accounts(&["ann", "bob"]), site("https://a.example"));
        let (ann, bob) = (both.of_token("ann").unwrap(), both.of_token("bob").unwrap());
        let fault = |site: &Site, kind, token: &str| both.check(site, kind, token).err();
        let token = ann.issue(&here, Kind::Access, "g", 1);
        assert_eq!(fault(&here, Kind::Access, &token), None);
        assert!(fault(&here, Kind::Refresh, &token).is_some());
        assert!(fault(&site("https://b.example"), Kind::Access, &token).is_some());
        assert!(
            accounts(&["bob"])
                .check(&here, Kind::Access, &token)
                .is_err()
        );

        let mut claims = both.check(&here, Kind::Access, &token).unwrap().1;
        let impostor = Account {
            id: ann.id.clone(),
            caller: bob.caller.clone(),
            key: bob.key,
        };
        assert!(fault(&here, Kind::Access, &impostor.sign(&claims)).is_some());
        claims.exp = now() - 1;
        let expired = ann.sign(&claims);
        assert_eq!(fault(&here, Kind::Access, &expired), Some("it has expired"));
    }
}
