//! The token endpoint, which exchanges a code or a refresh token for new tokens.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use mcp_events_util::web_url;
use serde_json::{Value, json};

use super::accounts::Kind;
use super::grant::{self, Grant};
use super::parameters::{Parameters, read_body};
use super::{OAuthError, SignIn, now, sha256};

pub(super) async fn exchange(
    State(sign_in): State<SignIn>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, OAuthError> {
    let tokens = async {
        let form = Parameters::parse(&read_body(body).await?);
        let credential = form
            .optional("client_secret")?
            .or(form.optional("client_assertion")?);
        if credential.is_some() || headers.contains_key(AUTHORIZATION) {
            let problem = "the only token_endpoint_auth_method is none; send client_id alone";
            return Err(OAuthError::new("invalid_client", problem));
        }
        sign_in.exchange(&form).await
    };
    let tokens = tokens.await.map(Json);
    tokens.inspect_err(|error| sign_in.record(&error.description))
}

impl SignIn {
    async fn exchange(&self, form: &Parameters) -> Result<Value, OAuthError> {
        let (kind, name) = match form.required("grant_type")? {
            "authorization_code" => (Kind::Code, "code"),
            "refresh_token" => (Kind::Refresh, "refresh_token"),
            _ => {
                let problem = "grant_type must be authorization_code or refresh_token";
                return Err(OAuthError::new("unsupported_grant_type", problem));
            }
        };
        let (presented, client_id) = (form.required(name)?, form.required("client_id")?);
        form.check_resource(&self.site)?;
        let invalid =
            |cause| OAuthError::new("invalid_grant", format!("{name} is not valid: {cause}"));
        let checked = self.accounts.read().check(&self.site, kind, presented);
        let (account, claims) = checked.map_err(invalid)?;

        // The loop repeats only if another request has changed the grant meanwhile.
        let (values, serial) = (self.events.key_values(), claims.serial);
        let newest = loop {
            let entry = grant::read(&self.events, &account, &claims.grant).await?;
            let mut entry = entry.ok_or_else(|| invalid("its sign-in has been revoked"))?;
            let grant = &mut entry.value;
            if grant.client != sha256(client_id) {
                return Err(invalid("it was issued to another client"));
            }
            let is_unused = match kind {
                Kind::Code => check_proof(grant, form).map(|()| grant.redeem(now()))?,
                _ => grant.rotate(serial, now()),
            };
            if !is_unused {
                values.delete(&entry.key).await?;
                tracing::warn!(
                    principal = ?account.caller.principal(),
                    "a used {name} came again and may have been stolen, so its client must sign in again"
                );
                return Err(invalid("it was used before, so its sign-in is now revoked"));
            }
            if values.put(&entry.key, entry.version, grant).await? {
                break grant.newest;
            }
        };
        let issue = |kind| account.issue(&self.site, kind, &claims.grant, newest);
        let mut tokens = json!({
            "access_token": issue(Kind::Access),
            "token_type": "Bearer",
            "expires_in": Kind::Access.lifetime(),
            "refresh_token": issue(Kind::Refresh),
        });
        // A client gets its account's scopes, whatever it asked for (RFC 6749, section 3.3).
        if let scopes @ [_, ..] = account.caller.scopes() {
            tokens["scope"] = scopes.join(" ").into();
        }
        Ok(tokens)
    }
}

/// Checks that a code is redeemed by the party that asked for it. A failure leaves the grant alone, so that whoever has
/// only seen a code cannot spoil it.
fn check_proof(grant: &Grant, form: &Parameters) -> Result<(), OAuthError> {
    let verifier = form.required("code_verifier")?;
    if !(43..=128).contains(&verifier.len()) || sha256(verifier) != grant.code_challenge {
        let problem = "code_verifier does not fit the code_challenge";
        return Err(OAuthError::new("invalid_grant", problem));
    }
    // OAuth 2.1 no longer requires the redirect URI here, since PKCE does its job.
    let is_same = |uri| web_url(uri).is_some_and(|uri| uri.as_str() == grant.redirect_uri);
    if !form.optional("redirect_uri")?.is_none_or(is_same) {
        let problem = "redirect_uri is not the one that the code was sent to";
        return Err(OAuthError::new("invalid_grant", problem));
    }
    Ok(())
}
